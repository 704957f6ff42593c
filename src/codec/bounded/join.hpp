// Joining the frames of an array's slabs into one frame, with no loss: their payloads are its own.
#pragma once

#include <span>
#include <vector>

#include "codec/bounded/format.hpp"
#include "gapless/context.hpp"

namespace gapless::detail::bounded {

/// `parts` are checked frames in host memory that hold the values of `whole` in C order. Returns
/// nothing unless they have its options and one step, and were cut where its tiles end.
[[nodiscard]] std::vector<std::byte> join_frames(descriptor const& whole,
                                                 std::span<compressed_array const> parts);

}  // namespace gapless::detail::bounded
