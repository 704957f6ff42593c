// Steps that many of the context's calls share.
#pragma once

#include "api/frame_state.hpp"

namespace gapless::detail {

/// Each call starts by letting go of what earlier ones no longer need.
void release_completed(backend& back_end);

/// Throws if the frame is on another device.
[[nodiscard]] frame_state& state_on(backend const& back_end, compressed_array const& frame);

[[nodiscard]] frame_view view_of(compressed_array const& frame);

void require_uncaptured(backend& back_end, stream_ref stream, char const* call);

/// An empty array is always within reach.
void require_reachable(backend& back_end, array_view const& array, char const* role,
                       stream_ref stream);

/// "gpu lossless", or just "gpu" where there is no one codec.
[[nodiscard]] char const* route_of(backend const& back_end, codec_entry const* codec = nullptr);

/// Null if the codec has none for that device.
[[nodiscard]] inline codec_driver const* driver_on(backend const& back_end,
                                                   codec_entry const& entry) {
  return back_end.device().is_cuda() ? entry.gpu : entry.cpu;
}

/// Runs use(view, owner) in order with the other work on the frame.
template <class Use>
void read_frame(backend& back_end, compressed_array const& frame, stream_ref stream,
                Use const& use) {
  u32 const owner = state_on(back_end, frame).owner();
  frame_state::use({&frame, 1}, access::read, stream, [&] { use(view_of(frame), owner); });
}

/// Points `frame` at a copy of it in scratch, if a GPU's driver needs it more aligned than it is.
void align_frame(backend& back_end, expected_frame& frame, codec_entry const& entry,
                 codec_call const& call);

}  // namespace gapless::detail
