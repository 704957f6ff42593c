#include "core/driver.hpp"

#if GAPLESS_WITH_CUDA
#include "core/cuda.hpp"
#endif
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
    facts.gpus.push_back({gpu.name, 10 * gpu.major + gpu.minor, gpu.totalGlobalMem});
  }
#else
  facts.why_no_gpu = "this copy of gapless was built without a CUDA compiler";
#endif
  return facts;
}

}  // namespace

driver_facts const& driver() {
  static driver_facts const facts = ask_driver();
  return facts;
}

int gpu_holding([[maybe_unused]] void const* address) noexcept {
#if GAPLESS_WITH_CUDA
  cudaPointerAttributes const found = attributes_of(address);
  if (found.type == cudaMemoryTypeDevice) return found.device;
#endif
  return -1;
}

}  // namespace detail

int gpu_count() { return static_cast<int>(detail::driver().gpus.size()); }

std::string to_string(device where) {
  return where.is_cuda() ? "cuda:" + std::to_string(where.ordinal()) : "cpu";
}

}  // namespace gapless
