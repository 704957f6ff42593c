// How an array is cut into tiles, and where a tile's cells lie in the caller's memory.
//
// A tile spans one to three axes, called x, y and z from the fastest; the others are a batch. Tiles
// are numbered in C order over all axes, so cutting an array's leading axis cuts that sequence.
// Cell i of a tile with edges of 2^b is at x = i mod 2^b, y = i / 2^b mod 2^b, z = i / 4^b.
#pragma once

#include "codec/codec.hpp"
#include "codec/common/format.hpp"
#include "codec/value_formats.hpp"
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

/// The same, except that under a bound the two parts of a complex number lie along one more axis.
[[nodiscard]] tile_grid grid_for(descriptor const& desc);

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

/// The grid counts as not having the `ignored` axes.
[[nodiscard]] tile_range tiles_touched(tile_grid const& grid, tile_region const& kept,
                                       u32 ignored = 0);

/// An array's *thin axes*, which are short and which tiles do not span, taken together as one axis.
/// interleaving.hpp says what they are for.
struct thin_axes {
  static constexpr u32 most_indices = 16;
  static constexpr i64 not_kept = INT64_MIN;

  u32 axes;                   ///< Bit i: axis i is one of them.
  u32 indices;                ///< The product of their extents.
  u32 reciprocal;             ///< 2^24 / `indices`, rounded up.
  i64 offsets[most_indices];  ///< Of each index in the caller's memory, or `not_kept`.
  i64 stride;  ///< From each offset to the next if that is constant, and otherwise 0.
};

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

  /// The same for a run of 16 cells.
  [[nodiscard]] constexpr u32 run_bits(u32 run) const {
    return is_full() ? 0xFFFF : low_bits(run_from(16 * run, 0, 16));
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

  /// Unless this is null, the thin axes are interleaved with the tile's axis `interleaved_axis`,
  /// along which the tile starts at `interleaved_first`. That axis's `stride`, `first`, `span` and
  /// `step` then describe the array's own axis.
  thin_axes const* thin = nullptr;
  u32 interleaved_axis = 0;
  u32 interleaved_first = 0;

  /// A coordinate along the interleaved axis, as an index of the array's own axis and an offset
  /// along the thin ones.
  struct split_coordinate {
    u32 index;
    i64 offset;
  };

  [[nodiscard]] constexpr split_coordinate split(u32 coordinate) const {
    u32 const both = interleaved_first + coordinate;
    auto const index = static_cast<u32>(u64{both} * thin->reciprocal >> 24);
    return {index, thin->offsets[both - index * thin->indices]};
  }

  /// What interleaving adds to the address of a cell.
  [[nodiscard]] constexpr i64 detour(u32 cell) const {
    u32 const coordinate = box.coordinate(cell, interleaved_axis);
    auto const [index, offset] = split(coordinate);
    i64 const along = interleaved_axis == 0   ? stride[0]
                      : interleaved_axis == 1 ? stride[1]
                                              : stride[2];
    return offset + static_cast<i32>(index - coordinate) * along;
  }

  [[nodiscard]] constexpr bool has_steps() const { return (step[0] | step[1] | step[2]) != 1; }

  /// Whether the kept cells are a box, with one stride along each axis.
  [[nodiscard]] constexpr bool keeps_a_box() const { return !has_steps() && thin == nullptr; }

  /// Whether that box has no gaps along x.
  [[nodiscard]] constexpr bool has_dense_rows(u32 width) const {
    return keeps_a_box() && stride[0] == width;
  }

  /// Whether it also has all 4096 cells.
  [[nodiscard]] constexpr bool is_solid(u32 width) const {
    return span[0] * span[1] * span[2] == tile_cells && has_dense_rows(width);
  }

  /// For a tile that is kept whole.
  [[nodiscard]] constexpr u8* address(u32 cell) const {
    return origin + (box.coordinate(cell, 0) * stride[0] + box.coordinate(cell, 1) * stride[1] +
                     box.coordinate(cell, 2) * stride[2] + (thin != nullptr ? detour(cell) : 0));
  }

  /// Null unless the cell is kept.
  [[nodiscard]] GAPLESS_INLINE u8* find(u32 cell) const {
    u32 at[3] = {box.coordinate(cell, 0), box.coordinate(cell, 1), box.coordinate(cell, 2)};
    u8* start = origin;
    if (thin != nullptr) [[unlikely]] {
      auto const [index, offset] = split(box.coordinate(cell, interleaved_axis));
      if (offset == thin_axes::not_kept) return nullptr;
      start += offset;
      GAPLESS_UNROLL
      for (u32 axis = 0; axis < 3; ++axis) at[axis] = axis == interleaved_axis ? index : at[axis];
    }
    bool is_kept = true;
    GAPLESS_UNROLL
    for (u32 axis = 0; axis < 3; ++axis) {
      at[axis] -= first[axis];
      is_kept = is_kept && at[axis] < span[axis];
    }
    if (has_steps()) [[unlikely]] {
      GAPLESS_UNROLL
      for (u32 axis = 0; axis < 3; ++axis) {
        is_kept = is_kept && at[axis] % step[axis] == 0;
        at[axis] /= step[axis];
      }
    }
    return is_kept ? start + at[0] * stride[0] + at[1] * stride[1] + at[2] * stride[2] : nullptr;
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

/// `kept` may be null, for the whole array. The grid counts as not having the `ignored` axes.
///
/// Each lane takes one of the array's axes, from the last, so their divisions and loads overlap.
template <class Warp>
GAPLESS_INLINE tile_view view_tile(Warp warp, tile_grid const& grid, strided_array const& array,
                                   u32 tile, tile_region const* kept = nullptr, u32 ignored = 0) {
  u32 const axes = grid.axes;
  u32 const dimensions = grid.dimensions;
  auto const has_axis = [&](u32 lane) {
    return lane < axes && (ignored >> (axes - 1 - lane) & 1) == 0;
  };
  typename Warp::template lanes<u32> tiles_through;  // along this axis and all faster ones
  typename Warp::template lanes<u64> values_through;
  warp.each_nosync([&](u32 lane) {
    values_through[lane] = has_axis(lane) ? grid.extents[axes - 1 - lane] : 1;
    tiles_through[lane] = has_axis(lane) ? static_cast<u32>(grid.tiles_along(axes - 1 - lane)) : 1;
  });
  GAPLESS_NO_UNROLL
  for (u32 distance = 1; distance < axes; distance *= 2) {
    auto const tiles = warp.shift_up(tiles_through, distance);
    auto const values = warp.shift_up(values_through, distance);
    warp.each_nosync([&](u32 lane) {
      tiles_through[lane] *= lane < distance ? 1 : tiles[lane];
      values_through[lane] *= lane < distance ? 1 : values[lane];
    });
  }
  auto const inner_tiles = warp.shift_up(tiles_through, 1);
  auto const inner_values = warp.shift_up(values_through, 1);

  typename Warp::template lanes<u32> sizes{};   // and above them, what is kept: its span...
  typename Warp::template lanes<u32> firsts{};  // ...its first cell, and above that its step
  typename Warp::template lanes<i64> strides{};
  typename Warp::template lanes<u64> offsets{};
  typename Warp::template lanes<u64> values_before{};
  u32 const keeps_nothing = warp.ballot([&](u32 lane) {
    if (!has_axis(lane)) return false;
    u32 const axis = axes - 1 - lane;
    u32 const bits = grid.edge_bits(axis);
    u64 const start = u64{tile % tiles_through[lane] / (lane == 0 ? 1 : inner_tiles[lane])} << bits;
    auto const size = static_cast<u32>(min<u64>(grid.extents[axis] - start, 1U << bits));
    kept_run run{start, 0, size, 1};
    if (kept != nullptr && !kept->is_whole) run = clip(kept->slices[axis], start, size);
    sizes[lane] = size | run.span << 16;
    firsts[lane] = run.first | run.step << 16;
    strides[lane] = array.strides[axis];
    offsets[lane] = run.place * static_cast<u64>(strides[lane]);
    values_before[lane] = start * (lane == 0 ? 1 : inner_values[lane]);
    return run.span == 0;
  });

  tile_view view{{dimensions, edge_bits_for(dimensions), {1, 1, 1}},
                 array.data + static_cast<i64>(warp.sum([&](u32 lane) { return offsets[lane]; })),
                 {0, 0, 0},
                 {0, 0, 0},
                 {1, 1, 1},
                 {1, 1, 1},
                 0,
                 keeps_nothing != 0};
  u32 spanned = reverse_bits(grid.spanned) >> (32 - axes);
  GAPLESS_UNROLL
  for (u32 axis = 0; axis < 3; ++axis, spanned &= spanned - 1) {
    if (axis >= dimensions) continue;
    u32 const holder = countr_zero(spanned);
    u32 const size = warp.broadcast(sizes, holder);
    u32 const first = warp.broadcast(firsts, holder);
    view.box.size[axis] = size & 0xFFFF;
    view.stride[axis] = warp.broadcast(strides, holder);
    view.first[axis] = first & 0xFFFF;
    view.span[axis] = size >> 16;
    view.step[axis] = first >> 16;
    warp.each_nosync([&](u32 lane) { values_before[lane] *= lane < holder ? size & 0xFFFF : 1; });
  }
  view.values_before = warp.sum([&](u32 lane) { return values_before[lane]; });
  return view;
}

}  // namespace gapless::detail::common
