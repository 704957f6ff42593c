// The body of a `wavelet` frame (docs/format-wavelet.md).
//
//   body := bound, step   as in the other bounded codecs
//           index         for each brick: scaling, limits, and an entry for each page
//           pages         of 64 payloads: the sizes of the ones that are not empty, then these
//
// A brick has a payload for each tile of each *band* (subband) of its transform, the coarsest
// first. It then has one for each tile of its values: the *fixups*, which bring every value within
// the bound.
#pragma once

#include "codec/common/tile_grid.hpp"

namespace gapless::detail::wavelet {

/// The body starts with two doubles: the absolute bound, and the quantiser's step.
inline constexpr u32 scale_bytes = 16;

using common::tile_cells;

inline constexpr u32 page_payloads = 64;

/// The limits on a brick's edges and on the depth of its transform.
constexpr u32 longest_edge(u32 dimensions) {
  return dimensions == 3 ? 512 : dimensions == 2 ? 8192 : 1U << 26;
}
constexpr u32 most_levels(u32 dimensions) { return dimensions == 3 ? 6 : dimensions == 2 ? 9 : 12; }

/// The transform stops once no edge is longer than this.
constexpr u32 coarsest_edge(u32 dimensions) {
  return dimensions == 3 ? 8 : dimensions == 2 ? 16 : 64;
}

/// An extent after so many levels.
constexpr u32 halved(u32 extent, u32 levels = 1) { return (extent + low_bits(levels)) >> levels; }

/// What an index says of a brick: value = origin + step * what the inverse transform gives.
struct brick_scaling {
  u64 origin;          ///< As the dtype's bits.
  u32 step_reduction;  ///< 32nds that are taken off a correction and off the coefficients' unit.
  u32 step_index;      ///< Selects that unit, through `step_multiplier`.

  static constexpr u32 field_limit = 32;

  [[nodiscard]] constexpr float unit() const {
    return common::reduced_step(common::step_multiplier(step_index), step_reduction);
  }
};

/// The width in bits of a payload's count of low bits, and the largest count.
inline constexpr u32 low_bits_field = 6;
inline constexpr u32 most_low_bits = 40;

/// Pages with the zeros after them, which let any payload be read in aligned words.
constexpr u64 with_margin(u64 bytes) {
  return round_up(bytes + common::end_margin_bytes, vec_bytes);
}

/// Where the parts of a frame lie. All of it follows from the descriptor and the version.
struct frame_layout {
  u32 header_bytes;
  u32 bricks;
  u32 pages;  ///< Of each brick: as many as the first one needs.
  u32 version = latest_frame_version;

  [[nodiscard]] constexpr frame_layout in_version(u32 other) const {
    return {header_bytes, bricks, pages, other};
  }

  /// The size of a brick's scaling and limits. Version 1 has no limits.
  [[nodiscard]] constexpr u32 brick_head_bytes() const { return version > 1 ? 32 : 16; }

  [[nodiscard]] constexpr u64 bound_at() const { return header_bytes; }
  [[nodiscard]] constexpr u64 step_at() const { return header_bytes + 8; }
  [[nodiscard]] constexpr u64 scaling_at(u32 brick) const {
    return header_bytes + scale_bytes + brick * (brick_head_bytes() + 16 * u64{pages});
  }
  [[nodiscard]] constexpr u64 limits_at(u32 brick) const { return scaling_at(brick) + 16; }

  /// Two words: where the page starts, from `pages_at`; and which of its payloads are not empty.
  [[nodiscard]] constexpr u64 entry_at(u32 brick, u32 page) const {
    return scaling_at(brick) + brick_head_bytes() + 16 * page;
  }
  [[nodiscard]] constexpr u64 pages_at() const { return scaling_at(bricks); }
  [[nodiscard]] constexpr u64 least_frame_bytes() const {
    return pages_at() + (bricks == 0 ? 0 : with_margin(0));
  }
};

}  // namespace gapless::detail::wavelet
