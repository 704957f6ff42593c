// Chooses a tile's masked value and its axes of prediction, from a sample of 64 cells. A poor
// choice lowers the ratio, but the tile still decodes exactly.
#pragma once

#include <optional>

#include "codec/lossless_lorenzo/tile.hpp"

namespace gapless::detail::lossless_lorenzo {

/// Two cells for each lane, spread over the box, which have a neighbour before them along each axis
/// that is long enough.
class cell_sample {
 public:
  static constexpr u32 lane_cells = 2;

  GAPLESS_INLINE explicit cell_sample(tile_box const& box) : grid_{box} {
    u32 const edge = 1U << grid_.edge_bits;
    size_[0] = min(box.size[0], edge);
    size_[1] = box.dimensions == 1 ? max(box.size[0] / edge, 1) : box.size[1];
    size_[2] = box.size[2];
  }

  /// From a cell to its neighbour, or 0 if it has none.
  [[nodiscard]] GAPLESS_INLINE u32 reach(u32 axis) const {
    return size_[axis] > 1 ? grid_.stride(axis) : 0;
  }

  [[nodiscard]] GAPLESS_INLINE u32 cell(u32 lane, u32 which) const {
    u32 number = 0;
    GAPLESS_UNROLL
    for (u32 axis = 0; axis < 3; ++axis) {
      constexpr u32 strides[] = {0xD1B5, 0xABC9, 0x8CB9};  // a low-discrepancy sequence
      u32 const fraction = (lane * lane_cells + which) * strides[axis] & 0xFFFF;
      number += (1 + (fraction * (size_[axis] - 1) >> 16)) * reach(axis);
    }
    return number;
  }

 private:
  prediction_grid grid_;
  u32 size_[3];
};

template <class Cell>
struct commonest_value {
  Cell value;
  u32 count;  ///< Of the 64.
};

template <class Cell, class Warp>
GAPLESS_INLINE commonest_value<Cell> commonest(Warp warp, cell_array<Cell> cells,
                                               cell_sample const& sample) {
  typename Warp::template lanes<Cell> first;
  typename Warp::template lanes<Cell> second;
  warp.each_nosync([&](u32 lane) {
    first[lane] = cells.get(cells.place_of(sample.cell(lane, 0)));
    second[lane] = cells.get(cells.place_of(sample.cell(lane, 1)));
  });
  u32 const best = warp.max([&](u32 lane) {
    u32 count = 0;
    GAPLESS_UNROLL_BY(4)
    for (u32 other = 0; other < warp_lanes; ++other) {
      count += (warp.broadcast(first, other) == first[lane] ? 1 : 0) +
               (warp.broadcast(second, other) == first[lane] ? 1 : 0);
    }
    return count * warp_lanes + lane;
  });
  return {warp.broadcast(first, best % warp_lanes), best / warp_lanes};
}

struct axes_choice {
  u32 axes;
  u32 cost;  ///< For each cell, in 16ths of a bit.
};

/// Estimates every set of axes, from the sampled cells that do not have the value `skipped`, if one
/// is given. With `is_masked`, neighbours that have that value are left out too.
template <class Cell, class Warp>
GAPLESS_INLINE axes_choice choose_axes(Warp warp, cell_array<Cell> cells, cell_sample const& sample,
                                       keying<Cell> const& keys, Cell base,
                                       std::optional<Cell> skipped, bool is_masked) {
  constexpr u32 sets = 8;
  struct tally {
    u32 bits[sets];
    u32 cells;
  };
  typename Warp::template lanes<tally> seen{};
  warp.each_nosync([&](u32 lane) {
    GAPLESS_NO_UNROLL
    for (u32 which = 0; which < sample.lane_cells; ++which) {
      u32 const cell = sample.cell(lane, which);
      Cell const centre = cells.get(cells.place_of(cell));
      if (centre == skipped) continue;
      Cell stencil[sets];
      GAPLESS_UNROLL
      for (u32 i = 0; i < sets; ++i) {
        u32 const back =
            (i & 1) * sample.reach(0) + (i >> 1 & 1) * sample.reach(1) + (i >> 2) * sample.reach(2);
        Cell const value = cells.get(cells.place_of(cell - back));
        stencil[i] = keys.key_of(is_masked && value == skipped ? centre : value) - base;
      }
      // After these butterflies, stencil[set] is the difference along that set of axes.
      GAPLESS_UNROLL
      for (u32 i = 0; i < 3 * sets; ++i) {
        u32 const axis_bit = 1U << i / sets;
        if ((i % sets & axis_bit) != 0)
          stencil[i % sets] = stencil[i % sets - axis_bit] - stencil[i % sets];
      }
      GAPLESS_UNROLL
      for (u32 set = 0; set < sets; ++set) {
        u32 const width = bit_width(zigzag_within(stencil[set], keys.bits()));
        seen[lane].bits[set] += width + min(width, 1);
      }
      ++seen[lane].cells;
    }
  });

  u32 const usable =
      min(sample.reach(0), 1) | min(sample.reach(1), 1) << 1 | min(sample.reach(2), 1) << 2;
  u32 best = ~0U;
  GAPLESS_UNROLL
  for (u32 set = 0; set < sets; ++set) {
    u32 const bits = warp.sum([&](u32 lane) { return seen[lane].bits[set]; });
    if ((set & ~usable) == 0) best = min(best, bits * sets + set);
  }
  u32 const count = warp.sum([&](u32 lane) { return seen[lane].cells; });
  if (count == 0) return {usable, 16 * keys.bits()};
  return {best % sets, 16 * (best / sets) / count};
}

}  // namespace gapless::detail::lossless_lorenzo
