// How a call reports to the traces. While no trace is running, each of these costs one load and a
// branch. Every string must be a literal, or otherwise stay valid until the process ends.
#pragma once

#include <atomic>
#include <chrono>

#include "gapless/trace.hpp"
#include "simt/portable.hpp"

namespace gapless::detail {

/// The number of running traces, plus 1 if a profiler is attached. It starts at 1 so that the first
/// traced call reads the environment, and that call subtracts the 1 if there is no profiler.
extern std::atomic<int> trace_listeners;

[[nodiscard]] inline bool is_tracing() noexcept {
  return trace_listeners.load(std::memory_order_relaxed) != 0;
}

/// Throws under `strict` unless `reason` is null. Call it before anything is enqueued.
void allow_fallback(char const* operation, char const* reason);

/// Reports a `trace_event` that lasts until the end of the scope.
class traced {
 public:
  traced(char const* operation, char const* route, u64 bytes, u64 count = 1, stream_ref stream = {},
         char const* fallback = nullptr) {
    if (is_tracing()) [[unlikely]]
      begin(operation, route, bytes, count, stream, fallback);
  }
  traced(traced const&) = delete;
  traced& operator=(traced const&) = delete;
  ~traced() {
    if (open_ != nullptr) [[unlikely]]
      end();
  }

  struct open_event;

 private:
  void begin(char const* operation, char const* route, u64 bytes, u64 count, stream_ref stream,
             char const* fallback);
  void end() noexcept;

  open_event* open_ = nullptr;
};

/// Reports that the host is blocked until the end of the scope. The time counts towards the
/// thread's innermost `traced` scope or, if there is none, is a trace event of its own.
class traced_wait {
 public:
  explicit traced_wait(char const* reason) noexcept : reason_{is_tracing() ? reason : nullptr} {
    if (reason_ != nullptr) start_ = std::chrono::steady_clock::now();
  }
  traced_wait(traced_wait const&) = delete;
  traced_wait& operator=(traced_wait const&) = delete;
  ~traced_wait() {
    if (reason_ != nullptr) end();
  }

 private:
  void end() noexcept;

  char const* reason_;
  std::chrono::steady_clock::time_point start_{};
};

}  // namespace gapless::detail
