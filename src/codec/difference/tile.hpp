// A tile of the `difference` codec (docs/format-fields.md), which stores how an array differs from
// a *reference* of the same dtype and shape. The body is paged (common/pages.hpp), and its preface
// holds the reference's checksum.
//
// A tile is 4096 consecutive elements, which are the dtype's values as integers. A *change* is an
// element that differs from the reference's. A tile with none has no payload, and one that coding
// would not shrink is stored raw.
//
//   payload := batches of up to 256 changes, each of whole bytes
//   batch   := count
//              gaps    a level and gamma codes: how many unchanged elements come before each change
//              steps   the same: each change's difference, in zigzag form and less 1
//
// A float that an optimiser has nudged is one or two steps from where it was, so a step takes about
// two bits, and the gaps take the rest.
#pragma once

#include "codec/common/gamma_codes.hpp"
#include "codec/common/pages.hpp"
#include "frame/checksum.hpp"

namespace gapless::detail::difference {

using namespace common;

inline constexpr u32 tile_elements = 4096;
inline constexpr u32 gap_bits = 12;

inline constexpr u32 lane_changes = 8;
inline constexpr u32 batch_changes = lane_changes * warp_lanes;

/// The widths in bits of a batch's fixed fields.
namespace field {
inline constexpr u32 count = 8;  // less 1
inline constexpr u32 gap_level = 4;
inline constexpr u32 step_level = 7;
}  // namespace field

/// Both are dense and aligned to 16 bytes.
struct compared_arrays {
  paged_layout layout;
  u32 width;  ///< Of an element.
  u8* values;
  u8 const* reference;

  [[nodiscard]] static compared_arrays of(descriptor const& desc, u8* values, u8 const* reference);

  [[nodiscard]] constexpr u64 start_of(u32 tile) const { return u64{tile} * tile_elements * width; }
  [[nodiscard]] constexpr u32 bytes_in(u32 tile) const {
    return static_cast<u32>(min<u64>(tile_elements * width, layout.array_bytes - start_of(tile)));
  }
};

/// The vector at byte `at` of `bytes`, with zeros past their end.
GAPLESS_INLINE vec16 vec_within(u8 const* data, u32 at, u32 bytes) {
  assume_global(data);
  if (at + vec_bytes <= bytes) [[likely]]
    return load<vec16>(data + at);
  return at < bytes ? load_partial(data + at, bytes - at) : vec16{};
}

/// The lanes share a batch's changes in order, and each takes this many while they last.
constexpr u32 share_of(u32 count) { return ceil_div(count, warp_lanes); }

constexpr u32 present_in_lane(u32 count, u32 lane) {
  return low_bits(
      min(share_of(count), max(count, lane * share_of(count)) - lane * share_of(count)));
}

}  // namespace gapless::detail::difference
