#include "core/cuda.hpp"

#include "core/fail.hpp"

namespace gapless::detail {

void fail_cuda(cudaError_t status, char const* doing) {
  cudaGetLastError();  // so that a later launch does not report it again
  fail(status == cudaErrorMemoryAllocation ? errc::out_of_memory : errc::cuda, "CUDA failed while ",
       doing, ": ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ")");
}

bool is_capturing(stream_ref stream) noexcept {
  if (canonical(stream) == stream_ref{}) return false;  // the legacy stream cannot be captured
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(stream.get(), &status);
  return status != cudaStreamCaptureStatusNone;
}

cudaPointerAttributes attributes_of(void const* address) noexcept {
  cudaPointerAttributes attributes{};
  if (cudaPointerGetAttributes(&attributes, address) != cudaSuccess) cudaGetLastError();
  return attributes;
}

int gpu_of([[maybe_unused]] stream_ref stream, int likely) {
  if (gpu_count() == 1) return 0;
#if CUDART_VERSION >= 12080
  if (canonical(stream) != stream_ref{} && stream.get() != cudaStreamPerThread &&
      !is_capturing(stream)) {
    int found = 0;
    if (cudaStreamGetDevice(stream.get(), &found) == cudaSuccess) return found;
    cudaGetLastError();
  }
#endif
  if (likely < 0) check_cuda(cudaGetDevice(&likely), "finding the current GPU");
  return likely;
}

bool same_stream(stream_ref a, stream_ref b) noexcept {
  return canonical(a) == canonical(b) && a.get() != cudaStreamPerThread;
}

}  // namespace gapless::detail
