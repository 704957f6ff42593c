// Loading and launching kernels, with errors checked.
#pragma once

#include <cuda_runtime.h>

#include "gapless/device.hpp"
#include "simt/check_cuda.hpp"
#include "simt/portable.hpp"

namespace gapless::detail {

struct launch_shape {
  u32 blocks;
  u32 threads;
  u32 shared_bytes = 0;
  bool use_pdl = false;  ///< See `supports_pdl`.
  u32 rows = 1;          ///< gridDim.y, where `blocks` is gridDim.x.
  u32 layers = 1;        ///< gridDim.z.
};

/// A count of blocks, checked against what one launch can take.
inline u32 grid_size(u64 blocks) {
  if (blocks >= u64{1} << 31)
    throw error{errc::invalid_argument, "the batch is too large for one call"};
  return static_cast<u32>(blocks);
}

template <class... Parameters>
void launch(void (*kernel)(Parameters...), launch_shape shape, stream_ref stream,
            std::type_identity_t<Parameters>... arguments) {
  cudaLaunchAttribute pdl{};
  pdl.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  pdl.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t const config{{shape.blocks, shape.rows, shape.layers},
                                  shape.threads,
                                  shape.shared_bytes,
                                  stream.get(),
                                  &pdl,
                                  shape.use_pdl ? 1U : 0U};
  void* addresses[] = {static_cast<void*>(&arguments)...};
  check_cuda(cudaLaunchKernelExC(&config, reinterpret_cast<void const*>(kernel), addresses),
             "launching a kernel");
}

/// Loads a kernel now. Under lazy loading its first launch would do so, and loading waits for other
/// streams.
template <class Kernel>
cudaFuncAttributes load_kernel(Kernel* kernel) {
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  return attributes;
}

/// Whether `kernel` may use programmatic dependent launch (PDL), in which its blocks start before
/// the previous kernel on the stream has finished. It must call `pdl_wait` before it uses that
/// kernel's results, and only code compiled for sm_90 or later can do so.
template <class Kernel>
bool supports_pdl(Kernel* kernel) {
  return load_kernel(kernel).ptxVersion >= 90;
}

/// Waits until the previous kernel has finished and its writes are visible. Without PDL that is
/// already so.
GAPLESS_INLINE void pdl_wait() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

/// Once every block has called this, the next kernel may start if it was launched with PDL.
GAPLESS_INLINE void pdl_trigger() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

/// Lets `kernel` ask for `bytes` of dynamic shared memory.
template <class Kernel>
void allow_shared_bytes(Kernel* kernel, u32 bytes) {
  check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  static_cast<int>(bytes)),
             "reserving shared memory");
}

/// An attribute of the current device.
inline u32 device_attribute(cudaDeviceAttr attribute) {
  int ordinal = 0;
  int value = 0;
  check_cuda(cudaGetDevice(&ordinal), "finding the current GPU");
  check_cuda(cudaDeviceGetAttribute(&value, attribute, ordinal), "describing a GPU");
  return static_cast<u32>(value);
}

/// How many such blocks the current device runs at once.
template <class Kernel>
u32 resident_blocks(Kernel* kernel, u32 threads, std::size_t shared_bytes) {
  int per_multiprocessor = 0;
  check_cuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_multiprocessor, kernel,
                                                           static_cast<int>(threads), shared_bytes),
             "sizing a kernel");
  return static_cast<u32>(per_multiprocessor) * device_attribute(cudaDevAttrMultiProcessorCount);
}

}  // namespace gapless::detail
