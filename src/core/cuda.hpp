// The CUDA runtime's rough edges, each handled once. Only a build with CUDA includes this.
#pragma once

#include <cuda_runtime_api.h>

#include "gapless/device.hpp"

namespace gapless::detail {

[[noreturn]] void fail_cuda(cudaError_t status, char const* doing);

/// Throws unless `status` is success. `doing` finishes the sentence "CUDA failed while ...".
inline void check_cuda(cudaError_t status, char const* doing) {
  if (status != cudaSuccess) fail_cuda(status, doing);
}

/// Makes a GPU current until the end of the scope. Never throws: if the switch fails, so does the
/// next call, which reports it.
class device_scope {
 public:
  explicit device_scope(int ordinal) noexcept {
    if (cudaGetDevice(&previous_) != cudaSuccess || previous_ == ordinal) previous_ = -1;
    if (previous_ >= 0) cudaSetDevice(ordinal);
  }
  device_scope(device_scope const&) = delete;
  device_scope& operator=(device_scope const&) = delete;
  ~device_scope() {
    if (previous_ >= 0) cudaSetDevice(previous_);
  }

 private:
  int previous_ = -1;
};

/// While any thread captures a graph, CUDA refuses queries, waits and allocations in all of them,
/// and the capture fails. Ours never concern captured work, so they run in this scope.
class relaxed_capture_scope {
 public:
  relaxed_capture_scope() noexcept { cudaThreadExchangeStreamCaptureMode(&mode_); }
  relaxed_capture_scope(relaxed_capture_scope const&) = delete;
  relaxed_capture_scope& operator=(relaxed_capture_scope const&) = delete;
  ~relaxed_capture_scope() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// What kind of memory `address` is in. Unregistered, if CUDA cannot tell.
[[nodiscard]] cudaPointerAttributes attributes_of(void const* address) noexcept;

[[nodiscard]] bool is_capturing(stream_ref stream) noexcept;

/// The GPU that a stream belongs to. A default stream is that of `likely`, or else of the current
/// one.
[[nodiscard]] int gpu_of(stream_ref stream, int likely = -1);

/// Whether work on `a` is certainly in order with work on `b`. The per-thread stream is a
/// different one in each thread, so it never is.
[[nodiscard]] bool same_stream(stream_ref a, stream_ref b) noexcept;

/// One spelling for each stream: the legacy stream has two.
[[nodiscard]] inline stream_ref canonical(stream_ref stream) noexcept {
  return stream.get() == cudaStreamLegacy ? stream_ref{} : stream;
}

}  // namespace gapless::detail
