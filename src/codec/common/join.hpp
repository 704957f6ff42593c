// Joining the paged frames of an array's slabs into one frame. Payloads are copied and not coded
// again, so no error is added.
#pragma once

#include <span>
#include <vector>

#include "codec/codec.hpp"

namespace gapless::detail::common {

/// Whether a slab that starts after `values_before` of the whole array's values has the same tiles.
[[nodiscard]] bool shares_tiles(shape const& whole, shape const& slab, u64 values_before);

/// `parts` are checked frames in host memory that hold the values of `whole` in C order. Returns
/// nothing unless they have its options and one preface, and were cut where its tiles end.
[[nodiscard]] std::vector<std::byte> join_frames(descriptor const& whole,
                                                 std::span<host_frame const> parts);

}  // namespace gapless::detail::common
