// How an array is cut into tiles, and where a tile's cells lie in the caller's memory.
//
// A tile spans one to three axes, called x, y and z from the fastest; the others are a batch. Tiles
// are numbered in C order over all axes, so cutting an array's leading axis cuts that sequence.
// Cell i of a tile with edges of 2^b is at x = i mod 2^b, y = i / 2^b mod 2^b, z = i / 4^b.
#pragma once

#include "codec/codec.hpp"
#include "codec/common/format.hpp"
#include "core/strides.hpp"

namespace gapless::detail::common {

constexpr u32 edge_bits_for(u32 dimensions) { return dimensions == 3 ? 4 : 12 / dimensions; }

struct tile_grid {
  u64 extents[shape::max_rank];
  u32 axes;
  u32 spanned;     ///< Bit i: tiles span axis i.
  u32 dimensions;  ///< How many axes they span.
  u32 tiles;

  [[nodiscard]] constexpr u32 edge_bits(u32 axis) const {
    return (spanned >> axis & 1) != 0 ? edge_bits_for(dimensions) : 0;
  }
  [[nodiscard]] constexpr u64 tiles_along(u32 axis) const {
    return (extents[axis] + low_bits(edge_bits(axis))) >> edge_bits(axis);
  }
};

/// Tiles span the last axes that are long enough to fill them well, so thin axes cost no padding.
[[nodiscard]] tile_grid grid_for(shape const& extents);

/// A `codec_entry::tiling_of`.
[[nodiscard]] tiling tile_edges(shape const& extents);

/// The part of an array that a decoder *keeps*, which means writes out. Unless it is the whole
/// array, there is a slice for every axis.
struct tile_region {
  slice slices[shape::max_rank];
  bool is_whole = true;
};

/// The tiles that hold kept values lie in [first, end).
struct tile_range {
  u32 first;
  u32 end;
};

[[nodiscard]] tile_range tiles_touched(tile_grid const& grid, tile_region const& kept);

/// The cells of a tile that hold values, which are fewer than all at the array's edge.
struct tile_box {
  u32 dimensions;
  u32 edge_bits;
  u32 size[3];

  [[nodiscard]] constexpr u32 edge() const { return 1U << edge_bits; }
  [[nodiscard]] constexpr u32 count() const { return size[0] * size[1] * size[2]; }
  [[nodiscard]] constexpr bool is_full() const { return count() == tile_cells; }

  /// Selects instead of indexing, since a dynamic index would move the box to local memory.
  [[nodiscard]] constexpr u32 size_along(u32 axis) const {
    return axis == 0 ? size[0] : axis == 1 ? size[1] : size[2];
  }
  [[nodiscard]] constexpr u32 stride(u32 axis) const { return 1U << axis * edge_bits; }
  [[nodiscard]] constexpr u32 coordinate(u32 cell, u32 axis) const {
    return cell >> axis * edge_bits & (edge() - 1);
  }
  [[nodiscard]] constexpr bool holds(u32 cell) const {
    return coordinate(cell, 0) < size[0] && coordinate(cell, 1) < size[1] &&
           coordinate(cell, 2) < size[2];
  }

  /// How many of the `length` cells from `cell` along `axis` hold values.
  [[nodiscard]] constexpr u32 run_from(u32 cell, u32 axis, u32 length) const {
    return holds(cell) ? min(length, size_along(axis) - coordinate(cell, axis)) : 0;
  }

  /// A bit for each cell of a quad that holds a value.
  [[nodiscard]] constexpr u32 quad_bits(u32 index) const {
    return (1U << run_from(4 * index, 0, 4)) - 1;
  }

  /// A cell's position in C order among those that hold values.
  [[nodiscard]] constexpr u32 ordinal(u32 cell) const {
    return (coordinate(cell, 2) * size[1] + coordinate(cell, 1)) * size[0] + coordinate(cell, 0);
  }
};

/// A tile in the caller's memory. Along each axis it keeps every `step`th of the `span` cells that
/// start at `first`.
struct tile_view {
  tile_box box;
  u8* origin;  ///< The address of the first kept cell.
  i64 stride[3];
  u32 first[3];
  u32 span[3];
  u32 step[3];
  u64 values_before;  ///< The number of values in all earlier tiles.
  bool is_empty;      ///< The region keeps nothing of it.

  [[nodiscard]] constexpr bool has_steps() const { return (step[0] | step[1] | step[2]) != 1; }

  /// Whether all 4096 cells are kept, with no gaps along x.
  [[nodiscard]] constexpr bool is_solid(u32 width) const {
    return span[0] * span[1] * span[2] == tile_cells && !has_steps() && stride[0] == width;
  }

  /// For a tile that is kept whole.
  [[nodiscard]] constexpr u8* address(u32 cell) const {
    return origin + box.coordinate(cell, 0) * stride[0] + box.coordinate(cell, 1) * stride[1] +
           box.coordinate(cell, 2) * stride[2];
  }

  /// Null unless the cell is kept.
  [[nodiscard]] GAPLESS_INLINE u8* find(u32 cell) const {
    u32 at[3];
    bool is_kept = true;
    GAPLESS_UNROLL
    for (u32 axis = 0; axis < 3; ++axis) {
      at[axis] = box.coordinate(cell, axis) - first[axis];
      is_kept = is_kept && at[axis] < span[axis];
    }
    if (has_steps()) [[unlikely]] {
      GAPLESS_UNROLL
      for (u32 axis = 0; axis < 3; ++axis) {
        is_kept = is_kept && at[axis] % step[axis] == 0;
        at[axis] /= step[axis];
      }
    }
    return is_kept ? origin + at[0] * stride[0] + at[1] * stride[1] + at[2] * stride[2] : nullptr;
  }
};

/// What a slice keeps of the `size` values from `start`.
struct kept_run {
  u64 place;  ///< The position of the first kept value among all that the slice keeps.
  u32 first;
  u32 span;
  u32 step;
};

GAPLESS_INLINE kept_run clip(slice const& along, u64 start, u32 size) {
  u64 const skipped = start > along.start ? ceil_div(start - along.start, along.step) : 0;
  u64 const first = along.start + skipped * along.step;
  u64 const end = min(along.stop, start + size);
  if (first >= end) return {0, 0, 0, 1};
  return {skipped, static_cast<u32>(first - start), static_cast<u32>(end - first),
          static_cast<u32>(min<u64>(along.step, size))};
}

/// `kept` may be null, for the whole array.
GAPLESS_INLINE tile_view view_tile(tile_grid const& grid, strided_array const& array, u32 tile,
                                   tile_region const* kept = nullptr) {
  tile_view view{{grid.dimensions, edge_bits_for(grid.dimensions), {1, 1, 1}},
                 array.data,
                 {0, 0, 0},
                 {0, 0, 0},
                 {1, 1, 1},
                 {1, 1, 1},
                 0,
                 false};
  u64 inner_values = 1;
  u32 spanned = 0;
  GAPLESS_NO_UNROLL
  for (u32 axis = grid.axes; axis-- > 0;) {
    u32 const bits = grid.edge_bits(axis);
    auto const along = static_cast<u32>(grid.tiles_along(axis));
    u64 const start = u64{tile % along} << bits;
    tile /= along;
    auto const size = static_cast<u32>(min<u64>(grid.extents[axis] - start, 1U << bits));
    view.values_before = start * inner_values + size * view.values_before;
    inner_values *= grid.extents[axis];

    kept_run run{start, 0, size, 1};
    if (kept != nullptr && !kept->is_whole) run = clip(kept->slices[axis], start, size);
    view.is_empty = view.is_empty || run.span == 0;
    view.origin += static_cast<i64>(run.place) * array.strides[axis];
    if (bits == 0) continue;
    GAPLESS_UNROLL
    for (u32 tile_axis = 0; tile_axis < 3; ++tile_axis) {
      if (tile_axis != spanned) continue;
      view.box.size[tile_axis] = size;
      view.stride[tile_axis] = array.strides[axis];
      view.first[tile_axis] = run.first;
      view.span[tile_axis] = run.span;
      view.step[tile_axis] = run.step;
    }
    ++spanned;
  }
  return view;
}

}  // namespace gapless::detail::common
