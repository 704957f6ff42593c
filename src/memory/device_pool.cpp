#include "memory/device_pool.hpp"

#include <cstdint>

#include "core/fail.hpp"

namespace gapless::detail {

device_pool::device_pool(int ordinal) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, ordinal};
  check_cuda(cudaMemPoolCreate(&pool_, &properties), "making a memory pool");

  // Enough stays through a synchronization for scratch to need no driver allocation; the slack of
  // compacted frames goes back to other users of the GPU.
  std::uint64_t kept_bytes = std::uint64_t{64} << 20;
  check_cuda(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
             "setting up a memory pool");

  // Otherwise the pool may make one stream wait for another, to reuse a block that it has freed.
  int allowed = 0;
  check_cuda(cudaMemPoolSetAttribute(pool_, cudaMemPoolReuseAllowInternalDependencies, &allowed),
             "setting up a memory pool");
}

void* device_pool::allocate(std::size_t bytes, stream_ref stream) {
  void* data = nullptr;
  cudaError_t const status = cudaMallocFromPoolAsync(&data, bytes, pool_, stream.get());
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    fail(errc::out_of_memory, "the GPU has no room for another ", bytes, " bytes");
  }
  check_cuda(status, "allocating device memory");
  return data;
}

void device_pool::deallocate(void* data, std::size_t /*bytes*/, stream_ref stream) noexcept {
  if (cudaFreeAsync(data, stream.get()) != cudaSuccess) cudaGetLastError();
}

}  // namespace gapless::detail
