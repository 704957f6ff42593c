// A *sweep* walks every line of the workspace along one axis, and replaces each cell by a function
// of the cell and of the new value of the one before it.
//
// Along y and z a lane walks four neighbouring lines at once. Along x it walks one line, or a piece
// of 128 cells of the only line of a 1-D tile. Either way it loads and stores whole quads.
#pragma once

#include "codec/common/tile_grid.hpp"
#include "codec/common/workspace.hpp"

namespace gapless::detail::common {

inline constexpr u32 piece_cells = tile_cells / warp_lanes;

enum class heading : u8 { forward, backward };

template <heading Way, bool IsAlongX, class Warp, class Start, class Step>
GAPLESS_INLINE void sweep_quads(Warp warp, workspace& work, u32 length, u32 stride,
                                Start const& start, Step const& step) {
  constexpr u32 batch = 4;
  constexpr u32 flip = Way == heading::backward ? 3 : 0;
  warp.for_each(tile_quads / length, [&](u32 line) {
    u32 const first = (line & (stride - 1)) + (line & ~(stride - 1)) * length +
                      (Way == heading::backward ? (length - 1) * stride : 0);
    float previous[4];
    GAPLESS_UNROLL
    for (u32 j = 0; j < (IsAlongX ? 1 : 4); ++j) previous[j] = start(4 * first + (j ^ flip));
    GAPLESS_NO_UNROLL
    for (u32 done = 0; done < length; done += batch) {
      u32 const index = first ^ done * stride;
      auto const offset = [&](u32 i) { return quad_offset(index) ^ quad_offset(i * stride); };
      quad values[batch];
      u32 masked[batch];
      GAPLESS_UNROLL
      for (u32 i = 0; i < batch; ++i) {
        values[i] = work.at_offset(offset(i));
        masked[i] = work.mask.of_quad(index ^ i * stride);
      }
      GAPLESS_UNROLL
      for (u32 i = 0; i < batch; ++i) {
        float cells[4];
        GAPLESS_UNROLL
        for (u32 j = 0; j < 4; ++j) {
          float& before = previous[IsAlongX ? 0 : j];
          before = step(before, values[i][j ^ flip], (masked[i] >> (j ^ flip) & 1) != 0);
          cells[j ^ flip] = before;
        }
        work.set_at_offset(offset(i), quad{cells[0], cells[1], cells[2], cells[3]});
      }
    }
  });
}

/// Each cell becomes step(previous, cell, whether it is in the workspace's mask). Before a line's
/// first cell, `previous` is start(that cell's number). Cells outside the box are included.
template <heading Way, class Warp, class Start, class Step>
GAPLESS_INLINE void sweep(Warp warp, workspace& work, tile_box const& box, u32 axis,
                          Start const& start, Step const& step) {
  if (axis != 0)
    return sweep_quads<Way, false>(warp, work, box.edge(), box.stride(axis) / 4, start, step);
  sweep_quads<Way, true>(warp, work, min(box.edge(), piece_cells) / 4, 1, start, step);
}

/// A forward sweep that starts each line from `none`. Each piece of a 1-D tile starts from the last
/// cell before it that is not masked, if there is one.
template <class Warp, class Step>
GAPLESS_INLINE void sweep_from_unmasked(Warp warp, workspace& work, tile_box const& box, u32 axis,
                                        float none, Step const& step) {
  typename Warp::template lanes<float> before;
  warp.each([&](u32 lane) {
    u32 run = box.dimensions == 1 ? lane * piece_cells / 16 : 0;
    while (run != 0 && work.mask.of_run(run - 1) == 0xFFFF) --run;
    before[lane] =
        run == 0 ? none : work.cell(16 * run - 17 + bit_width(work.mask.of_run(run - 1) ^ 0xFFFF));
  });
  sweep<heading::forward>(
      warp, work, box, axis, [&](u32 first) { return before[first / piece_cells]; }, step);
}

}  // namespace gapless::detail::common
