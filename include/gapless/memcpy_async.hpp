// Stream-ordered copies through cudaMemcpyBatchAsync, wherever CUDA allows it.
//
// This header stands alone, for header-only libraries: it needs C++17 and the CUDA runtime, and
// nothing else of gapless. It allocates nothing and throws nothing.
//
// Ordering  A copy runs after the work already on `stream`. The copies of a batch run in any order,
//           so no destination may overlap another copy's source or destination.
// Lifetime  The caller must keep sources and destinations valid and unchanged until `stream` has
//           passed the call, even if they are pageable. The arrays that list them are read before
//           the call returns.
// Devices   As with any call of the CUDA runtime, the stream's GPU should be the current one.
// Waiting   With pageable memory the driver may block the host. `gapless::copy` avoids that.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace gapless {

/// Whether to use cudaMemcpyBatchAsync, "the batch call". It takes fewer of the driver's locks than
/// cudaMemcpyAsync, but is slower when many threads copy to pageable memory.
enum class batch_call : bool { never, where_allowed };

/// Returns the reason why the batch call cannot be used on `stream`, or null if it can.
[[nodiscard]] inline char const* why_no_batch_call([[maybe_unused]] cudaStream_t stream) noexcept {
#if CUDART_VERSION >= 12080
  // NOLINTNEXTLINE(bugprone-dynamic-static-initializers): it is local, and only the host runs it
  static bool const has_driver = [] {
    int version = 0;
    return cudaDriverGetVersion(&version) == cudaSuccess &&
           version >= CUDART_VERSION / 1000 * 1000 && version >= 12080;
  }();
  if (!has_driver) return "the driver is too old for cudaMemcpyBatchAsync";
  int ordinal = 0;
  int takes_host_pointers = 0;
  cudaGetDevice(&ordinal);
  cudaDeviceGetAttribute(&takes_host_pointers, cudaDevAttrCanUseHostPointerForRegisteredMem,
                         ordinal);
  if (takes_host_pointers == 0) return "cudaMemcpyBatchAsync faults on registered memory here";
  if (stream == nullptr || stream == cudaStreamLegacy) {
    return "cudaMemcpyBatchAsync refuses the default stream";
  }
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  if (cudaStreamIsCapturing(stream, &status) != cudaSuccess ||
      status != cudaStreamCaptureStatusNone) {
    return "a graph cannot capture cudaMemcpyBatchAsync";
  }
  return nullptr;
#else
  return "cudaMemcpyBatchAsync needs a build with CUDA 12.8";
#endif
}

namespace detail {

/// The GPU whose own memory `address` is in, or -1.
inline int owning_gpu(void const* address) noexcept {
  cudaPointerAttributes found{};
  bool const is_known = cudaPointerGetAttributes(&found, address) == cudaSuccess;
  return is_known && found.type == cudaMemoryTypeDevice ? found.device : -1;
}

/// Between two GPUs, cudaMemcpyAsync fails on memory from a pool or from cuMemMap unless each can
/// access the other's. cudaMemcpyPeerAsync takes any, but a graph cannot capture it.
inline cudaError_t copy_one(void* to, void const* from, std::size_t bytes,
                            cudaStream_t stream) noexcept {
  int gpus = 0;
  cudaGetDeviceCount(&gpus);
  int const target = gpus > 1 ? owning_gpu(to) : -1;
  int const source = target >= 0 ? owning_gpu(from) : -1;
  if (source >= 0 && source != target) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cudaStreamIsCapturing(stream, &status);
    if (status == cudaStreamCaptureStatusNone)
      return cudaMemcpyPeerAsync(to, target, from, source, bytes, stream);
  }
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
}

/// `why_no_batch_call` must be null for the stream, and neither `count` nor any size may be 0.
inline cudaError_t call_batch([[maybe_unused]] void* const* to,
                              [[maybe_unused]] void const* const* from,
                              [[maybe_unused]] std::size_t const* bytes,
                              [[maybe_unused]] std::size_t count,
                              [[maybe_unused]] cudaStream_t stream) noexcept {
#if CUDART_VERSION >= 12080
  cudaMemcpyAttributes attributes{};
  attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
  std::size_t first = 0;
#if CUDART_VERSION >= 13000
  return cudaMemcpyBatchAsync(to, from, bytes, count, &attributes, &first, 1, stream);
#else
  std::size_t failed = 0;
  return cudaMemcpyBatchAsync(const_cast<void**>(to), const_cast<void**>(from),
                              const_cast<std::size_t*>(bytes), count, &attributes, &first, 1,
                              &failed, stream);
#endif
#else
  return cudaErrorNotSupported;
#endif
}

/// The batch call refuses an empty copy, so the others are collected a few hundred at a time.
inline cudaError_t call_batch_without_empties(void* const* to, void const* const* from,
                                              std::size_t const* bytes, std::size_t count,
                                              cudaStream_t stream) noexcept {
  constexpr std::size_t room = 256;
  void* kept_to[room];
  void const* kept_from[room];
  std::size_t kept_bytes[room];
  for (std::size_t next = 0; next < count;) {
    std::size_t kept = 0;
    for (; next < count && kept < room; ++next) {
      kept_to[kept] = to[next];
      kept_from[kept] = from[next];
      kept_bytes[kept] = bytes[next];
      kept += bytes[next] != 0 ? 1 : 0;
    }
    cudaError_t const status =
        kept == 0 ? cudaSuccess : call_batch(kept_to, kept_from, kept_bytes, kept, stream);
    if (status != cudaSuccess) return status;
  }
  return cudaSuccess;
}

}  // namespace detail

/// Enqueues a copy of bytes[i] bytes from from[i] to to[i], for each i below `count`. The count and
/// any of the sizes may be 0. After an error, some of the copies may have been enqueued.
[[nodiscard]] inline cudaError_t memcpy_batch_async(
    void* const* to, void const* const* from, std::size_t const* bytes, std::size_t count,
    cudaStream_t stream, batch_call use = batch_call::where_allowed) noexcept {
  std::size_t empty = 0;
  for (std::size_t i = 0; i < count; ++i) empty += bytes[i] == 0 ? 1 : 0;
  if (empty == count) return cudaSuccess;
  if (use == batch_call::where_allowed && why_no_batch_call(stream) == nullptr) {
    return empty == 0 ? detail::call_batch(to, from, bytes, count, stream)
                      : detail::call_batch_without_empties(to, from, bytes, count, stream);
  }
  for (std::size_t i = 0; i < count; ++i) {
    if (bytes[i] == 0) continue;
    cudaError_t const status = detail::copy_one(to[i], from[i], bytes[i], stream);
    if (status != cudaSuccess) return status;
  }
  return cudaSuccess;
}

/// `memcpy_batch_async` for one copy.
[[nodiscard]] inline cudaError_t memcpy_async(void* to, void const* from, std::size_t bytes,
                                              cudaStream_t stream,
                                              batch_call use = batch_call::where_allowed) noexcept {
  return memcpy_batch_async(&to, &from, &bytes, 1, stream, use);
}

}  // namespace gapless
