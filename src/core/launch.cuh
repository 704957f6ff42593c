// Loading and launching kernels, with errors checked.
#pragma once

#include <cuda_runtime.h>

#include "core/cuda.hpp"
#include "core/fail.hpp"
#include "core/portable.hpp"

namespace gapless::detail {

struct launch_shape {
  u32 blocks;
  u32 threads;
  u32 shared_bytes = 0;
};

/// A count of blocks, checked against what one launch can take.
inline u32 grid_size(u64 blocks) {
  if (blocks >= u64{1} << 31) fail(errc::invalid_argument, "the batch is too large for one call");
  return static_cast<u32>(blocks);
}

template <class... Parameters>
void launch(void (*kernel)(Parameters...), launch_shape shape, stream_ref stream,
            std::type_identity_t<Parameters>... arguments) {
  void* addresses[] = {&arguments...};
  check_cuda(cudaLaunchKernel(kernel, shape.blocks, shape.threads, addresses, shape.shared_bytes,
                              stream.get()),
             "launching a kernel");
}

/// A kernel's first launch would load it, and that waits for other streams. This loads it now.
template <class Kernel>
cudaFuncAttributes load_kernel(Kernel* kernel) {
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  return attributes;
}

/// Lets `kernel` ask for `bytes` of dynamic shared memory.
template <class Kernel>
void allow_shared_bytes(Kernel* kernel, u32 bytes) {
  check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  static_cast<int>(bytes)),
             "reserving shared memory");
}

/// An attribute of the current device.
inline u32 device_attribute(cudaDeviceAttr which) {
  int ordinal = 0;
  int value = 0;
  check_cuda(cudaGetDevice(&ordinal), "finding the current GPU");
  check_cuda(cudaDeviceGetAttribute(&value, which, ordinal), "describing a GPU");
  return static_cast<u32>(value);
}

/// How many such blocks the current device runs at once.
template <class Kernel>
u32 resident_blocks(Kernel* kernel, u32 threads, std::size_t shared_bytes) {
  int each = 0;
  check_cuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, static_cast<int>(threads),
                                                           shared_bytes),
             "sizing a kernel");
  return static_cast<u32>(each) * device_attribute(cudaDevAttrMultiProcessorCount);
}

GAPLESS_INLINE void atomic_add(u64* word, u64 amount) {
  atomicAdd(reinterpret_cast<unsigned long long*>(word), amount);
}

}  // namespace gapless::detail
