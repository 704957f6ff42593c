// Giving a tile's masked cells the values that cost a transform least. The decoder overwrites those
// cells, so none of this is part of the format.
#pragma once

#include "codec/common/reductions.hpp"
#include "codec/common/tile_grid.hpp"
#include "codec/common/tuning.hpp"
#include "codec/common/workspace.hpp"

namespace gapless::detail::common {

/// The cells of the box from `first` up to `end`, `stride` apart.
struct cell_line {
  u32 first;
  u32 end;
  u32 stride;
};

/// Calls body(line) in some lane for each of the box's lines along `axis`. The one line of a 1-D
/// tile is cut into a piece for each lane.
template <class Warp, class Body>
GAPLESS_INLINE void for_each_line(Warp warp, tile_box const& box, u32 axis, Body const& body) {
  u32 const length = min(box.edge(), tile_cells / warp_lanes);
  u32 const stride = box.stride(axis);
  warp.for_each(tile_cells / length, [&](u32 line) {
    u32 const first = (line & (stride - 1)) + (line & ~(stride - 1)) * length;
    if (u32 const count = box.run_from(first, axis, length); count != 0)
      body(cell_line{first, first + count * stride, stride});
  });
}

/// For a piece of a 1-D tile's line: the last cell before it that is not masked. If there is none,
/// or this is a whole line, it returns `none`.
GAPLESS_INLINE float value_before(workspace const& work, tile_box const& box, cell_line const& line,
                                  float none) {
  for (u32 run = box.dimensions == 1 ? line.first / 16 : 0; run != 0; --run) {
    if (u32 const present = work.mask.of_run(run - 1) ^ 0xFFFF; present != 0)
      return work.cell(16 * (run - 1) + bit_width(present) - 1);
  }
  return none;
}

/// Gives each cell that is a NaN the nearest value before it along `axis`, or else the one after
/// it. A line that has no value stays as it is, unless `is_last`.
template <class Warp>
GAPLESS_INLINE void extend_along(Warp warp, workspace& work, tile_box const& box, u32 axis,
                                 bool is_last) {
  for_each_line(warp, box, axis, [&](cell_line const& line) {
    float nearest = value_before(work, box, line, NAN);
    for (u32 cell = line.first; cell < line.end && !is_finite(nearest); cell += line.stride)
      nearest = work.cell(cell);
    if (!is_finite(nearest) && !is_last) return;
    nearest = is_finite(nearest) ? nearest : 0;
    GAPLESS_UNROLL_BY(4)
    for (u32 cell = line.first; cell < line.end; cell += line.stride) {
      float const value = work.cell(cell);
      is_finite(value) ? void(nearest = value) : work.set_cell(cell, nearest);
    }
  });
}

/// A recursive low-pass filter, run forwards and then backwards, that changes only masked cells.
template <class Warp>
GAPLESS_INLINE void smooth_along(Warp warp, workspace& work, tile_box const& box, u32 axis,
                                 float weight) {
  for_each_line(warp, box, axis, [&](cell_line const& line) {
    float previous = work.cell(line.first);
    auto const pull = [&](u32 cell) {
      float const value = work.cell(cell);
      if (!work.mask.test(cell)) return void(previous = value);
      work.set_cell(cell, previous = fma(previous - value, weight, value));
    };
    GAPLESS_UNROLL_BY(4)
    for (u32 cell = line.first; cell < line.end; cell += line.stride) pull(cell);
    GAPLESS_UNROLL_BY(4)
    for (u32 cell = line.end; cell > line.first; cell -= line.stride) pull(cell - line.stride);
  });
}

/// A *hole* is a cell that is to be inpainted, and holds a NaN until then. Masked cells become
/// holes, unless they are like the tile's other values, as the zeros of rain are. Such a cell
/// leaves the mask, since no guess is likely to suit its neighbours better.
template <class Warp>
GAPLESS_INLINE void open_holes(Warp warp, workspace& work, tile_box const& box) {
  extremes_finder<float> finder;
  warp.for_each(tile_quads, [&](u32 index) {
    u32 const present = box.quad_bits(index) & ~work.mask.of_quad(index);
    quad const cells = work.at_offset(quad_offset(index));
    GAPLESS_UNROLL
    for (u32 i = 0; i < 4; ++i) {
      if ((present >> i & 1) != 0) finder.include(i, cells[i]);
    }
  });
  extremes<float> const others = finder.in_warp(warp);
  float const margin = tuning::plausible_margin(others.high - others.low);
  warp.for_each(tile_runs, [&](u32 run) {
    u32 holes = work.mask.of_run(run);
    if (holes == 0) return;
    float values[16];
    work.read_run(run, values);
    GAPLESS_UNROLL
    for (u32 i = 0; i < 16; ++i) {
      if (values[i] >= others.low - margin && values[i] <= others.high + margin)
        holes &= ~(1U << i);
      values[i] = (holes >> i & 1) != 0 ? NAN : values[i];
    }
    work.write_run(run, values);
    work.mask.set_run(run, holes);
  });
}

/// After `open_holes`, the cells of the workspace's mask take their neighbours' values, which are
/// then smoothed.
template <class Warp>
GAPLESS_INLINE void inpaint(Warp warp, workspace& work, tile_box const& box) {
  GAPLESS_NO_UNROLL
  for (u32 axis = 0; axis < box.dimensions; ++axis)
    extend_along(warp, work, box, axis, axis + 1 == box.dimensions);
  GAPLESS_NO_UNROLL
  for (u32 pass = 0; pass < tuning::smoothing_rounds * box.dimensions; ++pass) {
    smooth_along(warp, work, box, pass % box.dimensions,
                 tuning::smoothing_weight(pass / box.dimensions));
  }
}

}  // namespace gapless::detail::common
