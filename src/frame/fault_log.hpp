// The host's side of frame/fault.hpp.
#pragma once

#include <functional>
#include <mutex>

#include "frame/fault.hpp"

namespace gapless::detail {

class fault_log {
 public:
  /// Clears `set`, which kernels then report to.
  explicit fault_log(fault_set& set);

  [[nodiscard]] fault_sink sink(u32 stream_tag) const { return {set_, stream_tag}; }

  /// Throws and forgets what was found in this frame, on whichever stream.
  void raise_for_frame(u32 owner);

  /// Throws and forgets one frame's fault, of those found on this stream or by a graph.
  void raise_for_stream(u32 stream_tag);

 private:
  void raise(std::function<bool(fault const&)> const& matches, bool clears_overflow);

  std::mutex mutex_;
  fault_set* set_;
};

}  // namespace gapless::detail
