// The signatures and numbers are those of cuBLAS's published headers.

#include <library_types.h>
#include <mutex>
#include <string>

#include "copy/strided.hpp"
#include "core/library_paths.hpp"
#include "core/loaded_library.hpp"
#include "core/per_gpu.hpp"
#include "linear/dense.hpp"

namespace gapless::detail {

namespace {

constexpr int not_transposed = 0;
constexpr int transposed = 1;
constexpr int compute_float32 = 68;
constexpr int compute_float64 = 70;
constexpr int default_algorithm = -1;
constexpr int no_reduced_precision_sums = 16;

/// What cuBLAS recommends for Hopper, and its alignment.
constexpr u64 workspace_bytes = u64{32} << 20;
constexpr u64 workspace_alignment = 256;

void check_cublas(int status, char const* doing) {
  if (status != 0) fail(errc::cuda, "cuBLAS failed with status ", status, " while ", doing);
}

cudaDataType data_type_of(dtype type) {
  switch (type) {
    case dtype::float16: return CUDA_R_16F;
    case dtype::bfloat16: return CUDA_R_16BF;
    case dtype::float32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

/// A wheel that was built with one release of CUDA often runs beside a PyTorch of the other.
std::string find_cublas() {
  return find_library({"libcublas.so." + std::to_string(CUDART_VERSION / 1000), "libcublas.so.13",
                       "libcublas.so.12"});
}

/// One GPU's handle. It holds a stream and a workspace, so calls take turns.
class cublas {
 public:
  explicit cublas(int /*ordinal*/) {
    int (*const create)(void**) = library_["cublasCreate_v2"];
    int (*const set_math_mode)(void*, int) = library_["cublasSetMathMode"];
    check_cublas(create(&handle_), "starting");
    check_cublas(set_math_mode(handle_, no_reduced_precision_sums), "starting");
  }

  /// cuBLAS is column-major, so this asks for y^T = W x^T, plus y^T if there is a bias.
  void multiply(product_operands const& product, void const* weights, u8* workspace,
                stream_ref stream) {
    static constexpr float floats[] = {0, 1};
    static constexpr double doubles[] = {0, 1};
    bool const is_double = product.type == dtype::float64;
    auto const scalar = [&](int value) {
      return is_double ? static_cast<void const*>(&doubles[value]) : &floats[value];
    };
    cudaDataType const type = data_type_of(product.type);
    auto const columns = static_cast<i64>(product.columns);

    std::scoped_lock const lock{mutex_};
    check_cublas(set_stream_(handle_, stream.get()), "choosing a stream");
    check_cublas(set_workspace_(handle_, workspace, workspace_bytes), "taking its workspace");
    check_cublas(
        gemm_(handle_, transposed, not_transposed, static_cast<i64>(product.rows),
              static_cast<i64>(product.tokens), columns, scalar(1), weights, type,
              max<i64>(columns, 1), product.x, type, max(static_cast<i64>(product.x_pitch), 1),
              scalar(product.bias != nullptr ? 1 : 0), product.y, type,
              static_cast<i64>(product.y_pitch), is_double ? compute_float64 : compute_float32,
              default_algorithm),
        "multiplying");
  }

 private:
  loaded_library library_{"linear on a GPU, where it cannot fuse,", find_cublas(),
                          "install cuBLAS, which comes with the CUDA toolkit and with PyTorch"};
  int (*set_stream_)(void*, cudaStream_t) = library_["cublasSetStream_v2"];
  int (*set_workspace_)(void*, void*, std::size_t) = library_["cublasSetWorkspace_v2"];
  int (*gemm_)(void*, int, int, i64, i64, i64, void const*, void const*, cudaDataType, i64,
               void const*, cudaDataType, i64, void const*, void*, cudaDataType, i64, int,
               int) = library_["cublasGemmEx_64"];
  void* handle_ = nullptr;
  std::mutex mutex_;
};

/// Copies the bias to every row of y.
void broadcast_bias(product_operands const& product, codec_call const& call) {
  auto const width = static_cast<i64>(size_of(product.type));
  strided_array const y{static_cast<u8*>(product.y),
                        {static_cast<i64>(product.y_pitch) * width, width}};
  strided_array const bias{static_cast<u8*>(const_cast<void*>(product.bias)),
                           {0, product.bias_stride * width}};
  copy_strided_on_gpu(
      {{pair_bytes(y, bias, {product.tokens, product.rows}, static_cast<u32>(width))}}, call.memory,
      call.stream);
}

}  // namespace

void multiply_dense_on_gpu(product_operands const& product, void const* weights,
                           codec_call const& call) {
  cublas& library = per_gpu<cublas>::of(call.ordinal);
  auto* const room = static_cast<u8*>(call.memory.scratch(workspace_bytes + workspace_alignment));
  if (product.bias != nullptr) broadcast_bias(product, call);
  library.multiply(product, weights,
                   room + (0 - reinterpret_cast<std::uintptr_t>(room)) % workspace_alignment,
                   call.stream);
}

}  // namespace gapless::detail
