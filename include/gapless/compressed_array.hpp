// A frame that owns its memory and knows which work is still using it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "gapless/descriptor.hpp"
#include "gapless/device.hpp"
#include "gapless/memory.hpp"

namespace gapless {

namespace detail {
class frame_state;
}

/// A shared handle to one frame and its descriptor. Copies of the handle refer to the same frame,
/// whose address never changes.
///
/// Ordering  A call that takes a `compressed_array` runs after the work that wrote the frame, even
///           if that work is on another stream.
/// Threads   Any number of threads may read a frame at once. A call that replaces the frame must
///           not run at the same time as another call on it.
/// Lifetime  The last handle may be destroyed at any time, and that does not wait. gapless keeps
///           the memory until the work that uses it has finished, and for as long as any graph that
///           captured such work exists. The stream on which the memory was allocated must outlive
///           the last handle.
class compressed_array {
 public:
  /// Wraps `storage` as an empty frame, for `context::compress_into` or `context::assign` to write.
  compressed_array(gapless::descriptor const& desc, buffer storage);

  /// The frame's descriptor, its device, and the size of its buffer. These never wait.
  [[nodiscard]] gapless::descriptor const& descriptor() const noexcept;
  [[nodiscard]] gapless::device device() const noexcept;
  [[nodiscard]] std::size_t capacity() const noexcept { return frame().size(); }

  /// The whole buffer, on `device()`. The frame is at its start.
  [[nodiscard]] std::span<std::byte const> frame() const noexcept;

  /// Whether a GPU may decode this frame, which matters only for `zstd` and `lz4`. A frame that
  /// `compress` wrote is trusted, and so is a copy of a trusted frame. A frame that was read from
  /// bytes or from a file is not.
  [[nodiscard]] bool is_trusted() const noexcept;

  /// Declares the frame to be trusted. Decoding a trusted frame that is in fact damaged can crash
  /// the CUDA context.
  void trust() const noexcept;

  /// Whether the frame has been written, so that `wait_for_size` would return at once. Does not
  /// wait.
  [[nodiscard]] bool ready() const;

  /// Waits for the work that writes this frame, and for nothing later. Returns its true length.
  /// Throws `errc::invalid_argument` if no frame has been written yet.
  [[nodiscard]] std::uint64_t wait_for_size() const;

  /// Returns the absolute error bound of the frame's values, or 0 if no bound has been applied. It
  /// waits for the frame only under `rel_error`, because the device then computes the absolute
  /// bound. Under `pointwise_error` there is none, so it returns infinity.
  [[nodiscard]] double wait_for_bound() const;

  /// Waits for all the work that has been enqueued on this frame. If the device found an error in
  /// the frame, and it has not been thrown yet, this throws it. To wait for decodes that a graph
  /// replays, use `context::check` instead.
  void wait() const;

  /// Waits for the frame and returns a copy of it in host memory.
  [[nodiscard]] std::vector<std::byte> to_bytes() const;

 private:
  friend class detail::frame_state;

  std::shared_ptr<detail::frame_state> state_;
};

}  // namespace gapless
