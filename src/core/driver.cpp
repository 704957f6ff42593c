#include "core/driver.hpp"

#include <bit>
#include <cstdlib>

#if GAPLESS_WITH_CUDA
#include "core/cuda.hpp"
#include "core/driver_api.hpp"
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
  char const* const lacking = std::getenv("GAPLESS_WITHOUT");  // NOLINT(concurrency-mt-unsafe)
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    cudaDeviceProp gpu{};
    check_cuda(cudaGetDeviceProperties(&gpu, ordinal), "describing a GPU");
    gpu_capabilities const found{
        .memory_pools = gpu.memoryPoolsSupported != 0,
        .registered_host_pointers = gpu.canUseHostPointerForRegisteredMem != 0,
        .pageable_access = gpu.pageableMemoryAccess != 0,
        .default_device = ordinal == 0};
    facts.gpus.push_back({gpu.name, 10 * gpu.major + gpu.minor, gpu.totalGlobalMem,
                          std::bit_cast<gpu_uuid>(gpu.uuid),
                          without(found, lacking == nullptr ? "" : lacking)});
  }
#else
  facts.why_no_gpu = "this copy of gapless was built without a CUDA compiler";
#endif
  return facts;
}

/// Never destroyed, as other threads may still ask while the process ends.
driver_facts const& first_answer() {
  static driver_facts const& facts = *new driver_facts{ask_driver()};
  return facts;
}

}  // namespace

driver_facts const& driver() {
  driver_facts const& facts = first_answer();
  static owning_process const asker;
  if (asker.is_this() || facts.gpus.empty()) return facts;
  static driver_facts const& in_a_child = *new driver_facts{
      facts.runtime_version,
      facts.driver_version,
      {},
      "CUDA does not survive a fork, and the parent has used it; start this process with spawn"};
  return in_a_child;
}

gpu_capabilities const& capabilities_of(int ordinal) {
  return first_answer().gpus[ordinal].capabilities;
}

std::optional<int> gpu_in_use() noexcept {
#if GAPLESS_WITH_CUDA
  if (gpu_count() == 0) return std::nullopt;
  driver_api const& api = driver_api::get();
  if (int const current = api.current_device(); current >= 0) return current;
  for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) {
    unsigned flags = 0;
    int is_active = 0;
    api.primary_context_state(ordinal, &flags, &is_active);
    if (is_active != 0) return ordinal;
  }
#endif
  return std::nullopt;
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
  return kind_of(attributes_of(address));
#else
  return memory_kind::pageable;
#endif
}

std::uint64_t allocation_holding([[maybe_unused]] void const* address) noexcept {
  unsigned long long id = 0;
#if GAPLESS_WITH_CUDA
  if (gpu_count() == 0 ||
      driver_api::get().pointer_attribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                          reinterpret_cast<CUdeviceptr>(address)) != CUDA_SUCCESS) {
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

std::string to_string(device device) {
  return device.is_cuda() ? "cuda:" + std::to_string(device.ordinal()) : "cpu";
}

}  // namespace gapless
