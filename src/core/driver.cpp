#include "core/driver.hpp"

#include <bit>

#if GAPLESS_WITH_CUDA
#include <cuda.h>

#include "core/cuda.hpp"
#endif
#include "core/fail.hpp"
#include "core/system.hpp"
#include "gapless/device.hpp"

namespace gapless {
namespace detail {
namespace {

driver_facts ask_driver() {
  driver_facts facts;
#if GAPLESS_WITH_CUDA
  facts.runtime_version = CUDART_VERSION;
  cudaDriverGetVersion(&facts.driver_version);
  int count = 0;
  if (cudaError_t const status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    cudaGetLastError();
    facts.why_no_gpu =
        facts.driver_version == 0 ? "no NVIDIA driver is loaded" : cudaGetErrorString(status);
    return facts;
  }
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    cudaDeviceProp gpu{};
    check_cuda(cudaGetDeviceProperties(&gpu, ordinal), "describing a GPU");
    facts.gpus.push_back({gpu.name, 10 * gpu.major + gpu.minor, gpu.totalGlobalMem,
                          std::bit_cast<gpu_uuid>(gpu.uuid)});
  }
#else
  facts.why_no_gpu = "this copy of gapless was built without a CUDA compiler";
#endif
  return facts;
}

}  // namespace

driver_facts const& driver() {
  // Never destroyed, as other threads may still ask while the process ends.
  static driver_facts const& facts = *new driver_facts{ask_driver()};
  static owning_process const asker;
  if (asker.is_this() || facts.gpus.empty()) return facts;
  static driver_facts const& in_a_child = *new driver_facts{
      facts.runtime_version,
      facts.driver_version,
      {},
      "CUDA does not survive a fork, and the parent has used it; start this process with spawn"};
  return in_a_child;
}

int gpu_holding([[maybe_unused]] void const* address) noexcept {
#if GAPLESS_WITH_CUDA
  cudaPointerAttributes const found = attributes_of(address);
  if (found.type == cudaMemoryTypeDevice) return found.device;
#endif
  return -1;
}

memory_kind kind_of_memory([[maybe_unused]] void const* address) noexcept {
#if GAPLESS_WITH_CUDA
  switch (attributes_of(address).type) {
    case cudaMemoryTypeDevice: return memory_kind::device;
    case cudaMemoryTypeHost: return memory_kind::pinned;
    case cudaMemoryTypeManaged: return memory_kind::managed;
    default: break;
  }
#endif
  return memory_kind::pageable;
}

std::uint64_t allocation_holding([[maybe_unused]] void const* address) noexcept {
  unsigned long long id = 0;
#if GAPLESS_WITH_CUDA
  static auto* const get_attribute = [] {
    std::string why_not;
    void* const library = load_library("libcuda.so.1", why_not);
    return reinterpret_cast<decltype(&cuPointerGetAttribute)>(
        library == nullptr ? nullptr : find_symbol(library, "cuPointerGetAttribute"));
  }();
  if (get_attribute == nullptr ||
      get_attribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, reinterpret_cast<CUdeviceptr>(address)) !=
          CUDA_SUCCESS) {
    return 0;
  }
#endif
  return id;
}

void require_gpu(int ordinal) {
  if (ordinal >= 0 && ordinal < gpu_count()) return;
  std::string const name = to_string(device::cuda(ordinal));
  if (gpu_count() == 0) fail(errc::no_gpu, "cannot use ", name, ": ", driver().why_no_gpu);
  fail(errc::no_gpu, "cannot use ", name, ": the GPUs here are numbered 0 to ", gpu_count() - 1);
}

}  // namespace detail

int gpu_count() { return static_cast<int>(detail::driver().gpus.size()); }

std::string to_string(device where) {
  return where.is_cuda() ? "cuda:" + std::to_string(where.ordinal()) : "cpu";
}

}  // namespace gapless
