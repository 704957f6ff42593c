// The instances of the product kernel (product.cuh), and their launch.

#include <bit>

#include "codec/matrix/gpu.hpp"
#include "codec/matrix/product.cuh"
#include "core/driver.hpp"

namespace gapless::detail::matrix {

namespace {

using product_function = void (*)(product_job);

/// Indexed by the base-2 logarithm of the number of token groups.
template <bool HasHuffman>
constexpr product_function kernels[] = {
    multiply_panels<1, HasHuffman>, multiply_panels<2, HasHuffman>, multiply_panels<4, HasHuffman>,
    multiply_panels<8, HasHuffman>};

/// Each launch takes up to 64 tokens and reads all the weights. Beyond two launches, it is quicker
/// to decode the weights once.
constexpr u64 most_fused_tokens = 128;

/// With experts, each token takes a layer of the grid, and CUDA allows this many.
constexpr u64 most_layers = 65'535;

constexpr u32 sum_threads = 256;

__global__ void __launch_bounds__(sum_threads)
    add_partial_sums(__grid_constant__ product_operands const product, float const* partial_sums,
                     u32 splits) {
  pdl_trigger();
  pdl_wait();
  u32 const row = blockIdx.x * sum_threads + threadIdx.x;
  if (row >= product.rows) return;
  float sum = 0;
  GAPLESS_UNROLL_BY(4)
  for (u32 split = 0; split < splits; ++split)
    sum += partial_sums[(split * product.tokens + blockIdx.y) * product.rows + row];
  store_result(product, blockIdx.y, row, sum);
}

/// Enqueues the kernel, and the sum of its splits if it has several.
void launch_product(product_function kernel, product_job job, bool use_pdl,
                    codec_call const& call) {
  product_operands const& product = job.product;
  product_shape const& shape = job.shape;
  if (shape.splits > 1)
    job.partial_sums = static_cast<float*>(
        call.memory.scratch(shape.splits * product.tokens * product.rows * sizeof(float)));
  launch(kernel,
         {shape.blocks, shape.warps() * warp_lanes, job.shared.bytes, use_pdl, shape.splits,
          shape.matrices},
         call.stream, job);
  if (shape.splits == 1) return;
  launch(add_partial_sums,
         {grid_size(ceil_div(product.rows, sum_threads)), sum_threads, 0, use_pdl,
          grid_size(product.tokens)},
         call.stream, product, job.partial_sums, shape.splits);
}

}  // namespace

gpu_multiplier::gpu_multiplier(int ordinal)
    : has_tensor_cores_{load_kernel(add_partial_sums).ptxVersion >= 80},
      use_pdl_{supports_pdl(add_partial_sums)},
      allows_bulk_{capabilities_of(ordinal).bulk_copies},
      limits_{device_attribute(cudaDevAttrMultiProcessorCount),
              device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)} {
  if (!has_tensor_cores_) return;
  limits_.shared_bytes =
      capabilities_of(ordinal).usable_shared_bytes(limits_.shared_bytes) - sizeof(decode_table);
  for (auto const* const instances : {&kernels<false>, &kernels<true>}) {
    for (product_function const kernel : *instances) {
      load_kernel(kernel);
      allow_shared_bytes(kernel, limits_.shared_bytes);
    }
  }
}

char const* gpu_multiplier::why_not(product_operands const& product, bool has_experts) const {
  if (!has_tensor_cores_)
    return "the fused product needs sm_80 or later, so the matrix is decoded first";
  if (!has_experts && product.tokens > most_fused_tokens)
    return "above 128 tokens it is quicker to decode the matrix first";
  if (max(product.rows, product.columns) >= u64{1} << 31)
    return "the fused product takes under 2^31 rows and columns, so the matrix is decoded first";
  return nullptr;
}

void gpu_multiplier::enqueue(product_request const& request, codec_call const& call) const {
  frame_layout const layout = layout_of(request.desc);
  bool const has_experts = request.experts.count != 0;
  u64 const most = has_experts ? most_layers : most_launch_tokens;
  for (u64 first = 0; first < request.product.tokens; first += most) {
    auto const count = static_cast<u32>(min(request.product.tokens - first, most));
    u32 const tokens = has_experts ? 1 : count;
    product_shape const shape = choose_shape(layout, tokens, count / tokens, limits_);
    gather_indices const experts =
        has_experts ? request.experts.part(first, count) : gather_indices{};
    launch_product(
        (layout.has_huffman ? kernels<true> : kernels<false>)[std::countr_zero(shape.token_groups)],
        {
          layout, request.frame, request.product.part(first, tokens), experts, call.faults, shape,
              {shape, tokens}, allows_bulk_
        },
        use_pdl_, call);
  }
}

}  // namespace gapless::detail::matrix
