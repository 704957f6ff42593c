// Giving a tile's masked cells the values that cost a transform least. The decoder overwrites those
// cells, so none of this is part of the format.
#pragma once

#include "codec/common/reductions.hpp"
#include "codec/common/sweep.hpp"
#include "codec/common/tile_io.hpp"
#include "codec/common/tuning.hpp"

namespace gapless::detail::common {

/// A *hole* is a cell that is to be inpainted, and holds a NaN until then. Masked cells become
/// holes, unless they are like the tile's other values, as the zeros of rain are. Such a cell
/// leaves the mask, since no guess is likely to suit its neighbours better.
template <class Warp>
GAPLESS_INLINE void open_holes(Warp warp, workspace& work, tile_box const& box) {
  extremes_finder<float> finder;
  warp.for_each(tile_runs, [&](u32 run) {
    u32 const present = box.run_bits(run) & ~work.mask.of_run(run);
    float values[16];
    work.read_run(run, values);
    GAPLESS_UNROLL
    for (u32 i = 0; i < 16; i += 4)
      finder.include({values[i], values[i + 1], values[i + 2], values[i + 3]}, present >> i);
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

/// Makes holes of the cells outside the box, or else turns them back into zeros outside the mask.
template <class Warp>
GAPLESS_INLINE void set_outside_box(Warp warp, workspace& work, tile_box const& box,
                                    bool to_holes) {
  fill_outside_box(warp, work, box, to_holes ? NAN : 0);
  warp.for_each(box.is_full() ? 0 : tile_runs, [&](u32 run) {
    work.mask.set_run(run, work.mask.of_run(run) ^ box.run_bits(run) ^ 0xFFFF);
  });
}

/// Gives each NaN the nearest value before it along `axis`, or else the one after it. A line that
/// has no value stays as it is, unless this is the last axis.
template <class Warp>
GAPLESS_INLINE void extend_along(Warp warp, workspace& work, tile_box const& box, u32 axis) {
  auto const extend = [](float previous, float cell, bool) {
    return std::isnan(cell) ? previous : cell;
  };
  sweep_from_unmasked(warp, work, box, axis, NAN, extend);
  sweep<heading::backward>(
      warp, work, box, axis, [&](u32) { return axis + 1 == box.dimensions ? 0 : NAN; }, extend);
}

/// A recursive low-pass filter, run forwards and then backwards, that changes only masked cells.
template <class Warp>
GAPLESS_INLINE void smooth_along(Warp warp, workspace& work, tile_box const& box, u32 axis,
                                 float weight) {
  auto const itself = [&](u32 first) { return work.cell(first); };
  auto const pull = [&](float previous, float cell, bool is_masked) {
    return is_masked ? fma(previous - cell, weight, cell) : cell;
  };
  sweep<heading::forward>(warp, work, box, axis, itself, pull);
  sweep<heading::backward>(warp, work, box, axis, itself, pull);
}

/// After `open_holes`, the cells of the workspace's mask take their neighbours' values, which are
/// then smoothed.
template <class Warp>
GAPLESS_INLINE void inpaint(Warp warp, workspace& work, tile_box const& box) {
  set_outside_box(warp, work, box, true);
  GAPLESS_NO_UNROLL
  for (u32 axis = 0; axis < box.dimensions; ++axis) extend_along(warp, work, box, axis);
  GAPLESS_NO_UNROLL
  for (u32 pass = 0; pass < tuning::smoothing_rounds * box.dimensions; ++pass) {
    smooth_along(warp, work, box, pass % box.dimensions,
                 tuning::smoothing_weight(pass / box.dimensions));
  }
  set_outside_box(warp, work, box, false);
}

}  // namespace gapless::detail::common
