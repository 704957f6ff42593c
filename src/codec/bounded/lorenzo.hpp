// The Lorenzo predictor (Ibarria, Lindstrom, Rossignac and Szymczak, 2003), in place in the
// workspace. Values are rounded to integers first, as in cuSZ's dual quantisation (Tian et al.,
// 2020). The residuals are then finite differences along each axis, and prefix sums undo them.
//
// A tile chooses the *axes* that are differenced everywhere. Each other axis is differenced only on
// one face, which leaves one large value, in cell 0. With no axes nothing is predicted, which suits
// noise. A 1-D tile has an *order* in their place, and differences x so many times. Each difference
// doubles the variance of the quantisation noise, so the encoder chooses from a sample of the tile.
//
// Masked cells are passed over: a cell is paired with the last one before it that is not masked.
//
// Along x, a lane holds 16 cells in registers, and shuffles carry the sums from lane to lane. Along
// y and z, a lane walks four neighbouring lines.
//
// Every integer and every sum is exact in a float, so the order of the additions does not matter.
#pragma once

#include "codec/bounded/format.hpp"
#include "codec/bounded/tuning.hpp"
#include "codec/common/sweep.hpp"

namespace gapless::detail::bounded {

/// Integers have at most this many bits, so that their differences of any order are exact as
/// floats.
inline constexpr u32 lorenzo_bits = 20;

/// One step of differencing, or of its inverse. `previous` is the undifferenced value before this
/// one, and is updated.
template <bool Forward, class T>
GAPLESS_INLINE void advance(T& value, T& previous) {
  T const given = value;
  value = Forward ? given - previous : given + previous;
  previous = Forward ? given : value;
}

template <bool Forward, class Warp>
GAPLESS_INLINE void predict_along_x(Warp warp, workspace& work, tile_box const& box) {
  struct run {
    float values[16];
  };
  u32 const line_runs = box.edge() / 16;
  float carry = 0;  // in a 1-D tile, the undifferenced value before these 32 runs
  GAPLESS_NO_UNROLL
  for (u32 first = 0; first < tile_runs; first += warp_lanes) {
    typename Warp::template lanes<run> runs;
    typename Warp::template lanes<float> last;
    warp.each_nosync([&](u32 lane) {
      work.read_run(first + lane, runs[lane].values);
      last[lane] = 0;
      GAPLESS_UNROLL
      for (float& value : runs[lane].values) advance<Forward>(value, last[lane]);
    });

    if (line_runs > 1) {
      auto const place = [&](u32 lane) { return lane & (line_runs - 1); };
      for (u32 distance = 1; !Forward && distance < min(line_runs, warp_lanes); distance *= 2) {
        auto const lower = warp.shift_up(last, distance);
        warp.each_nosync(
            [&](u32 lane) { last[lane] += place(lane) >= distance ? lower[lane] : 0; });
      }
      auto const lower = warp.shift_up(last, 1);
      warp.each_nosync([&](u32 lane) {
        if constexpr (Forward) {
          runs[lane].values[0] -= place(lane) == 0 ? carry : lower[lane];
        } else {
          float const before = place(lane) == 0 ? carry : carry + lower[lane];
          GAPLESS_UNROLL
          for (float& value : runs[lane].values) value += before;
        }
      });
      if (box.dimensions == 1) carry = (Forward ? 0 : carry) + warp.broadcast(last, warp_lanes - 1);
    }
    warp.each_nosync([&](u32 lane) { work.write_run(first + lane, runs[lane].values); });
  }
  warp.barrier();
}

template <bool Forward, class Warp>
GAPLESS_INLINE void predict_along(Warp warp, workspace& work, tile_box const& box, u32 axis) {
  u32 const stride = box.stride(axis);
  warp.for_each(tile_quads / box.edge(), [&](u32 first) {
    quad previous{};
    GAPLESS_NO_UNROLL
    for (u32 part = 0; part < box.edge() / 16; ++part) {
      column<quad> const lines{first + part * stride / 4, stride};
      quad values[16];
      lines.read(work, values);
      GAPLESS_UNROLL
      for (quad& value : values) advance<Forward>(value, previous);
      lines.write(work, values);
    }
  });
}

/// Along `axis`, only on the lines whose cells have none of `zero_bits`.
template <bool Forward, class Warp>
GAPLESS_INLINE void predict_on_face(Warp warp, workspace& work, tile_box const& box, u32 axis,
                                    u32 zero_bits, bool has_mask) {
  u32 const free_bits = (tile_cells - 1) & ~zero_bits & ~((box.edge() - 1) * box.stride(axis));
  warp.for_each(free_bits == 0 ? 1 : box.edge(), [&](u32 line) {  // at most one axis is free
    float previous = 0;
    GAPLESS_UNROLL_BY(4)
    for (u32 i = 0; i < box.edge(); ++i) {
      u32 const cell = line * (free_bits & (0 - free_bits)) + i * box.stride(axis);
      if (has_mask && work.mask.test(cell)) continue;
      float value = work.cell(cell);
      advance<Forward>(value, previous);
      work.set_cell(cell, value);
    }
  });
}

/// Makes plain differences along `axis` pass over the masked cells: each repeats the cell before.
template <class Warp>
GAPLESS_INLINE void repeat_into_masked(Warp warp, workspace& work, tile_box const& box, u32 axis) {
  sweep_from_unmasked(warp, work, box, axis, 0, [](float previous, float cell, bool is_masked) {
    return is_masked ? previous : cell;
  });
}

/// The same for prefix sums.
template <class Warp>
GAPLESS_INLINE void zero_masked(Warp warp, workspace& work) {
  warp.for_each(tile_quads, [&](u32 index) {
    u32 const masked = work.mask.of_quad(index);
    if (masked == 0) return;
    quad cells = work.at_offset(quad_offset(index));
    GAPLESS_UNROLL
    for (u32 i = 0; i < 4; ++i) cells[i] = (masked >> i & 1) != 0 ? 0 : cells[i];
    work.set_at_offset(quad_offset(index), cells);
  });
}

/// Turns integers into residuals, or back. The chosen axes come first, and then the faces.
template <bool Forward, class Warp>
GAPLESS_INLINE void predict(Warp warp, workspace& work, tile_box const& box, u32 axes,
                            bool has_mask) {
  bool const is_line = box.dimensions == 1;
  u32 const passes = is_line || axes == 0 ? axes : 2 * box.dimensions;
  GAPLESS_NO_UNROLL
  for (u32 i = 0; i < passes; ++i) {
    u32 const pass = is_line ? 0 : Forward ? i : passes - 1 - i;
    bool const is_face = pass >= box.dimensions;
    u32 const axis = is_face ? pass - box.dimensions : pass;
    if (!is_line && ((axes >> axis & 1) == 0) != is_face) continue;
    if (is_face) {
      u32 zero_bits = box.stride(axis) - 1;
      GAPLESS_UNROLL
      for (u32 other = 0; other < 3; ++other)
        zero_bits |= (axes >> other & 1) * (box.edge() - 1) * box.stride(other);
      predict_on_face<Forward>(warp, work, box, axis, zero_bits, has_mask);
      continue;
    }
    if (has_mask) [[unlikely]]
      Forward ? repeat_into_masked(warp, work, box, axis) : zero_masked(warp, work);
    axis == 0 ? predict_along_x<Forward>(warp, work, box)
              : predict_along<Forward>(warp, work, box, axis);
  }
}

/// Takes a cell and its neighbours, where bit i of the index means one cell back along axis i, and
/// leaves in stencil[axes] the cell's residual under those axes. Only the axes in `present` count.
GAPLESS_INLINE void difference_stencil(float (&stencil)[8], u32 present) {
  GAPLESS_UNROLL
  for (u32 i = 0; i < 3 * 8; ++i) {
    u32 const bit = 1U << i / 8;
    if ((i % 8 & bit) != 0)
      stencil[i % 8] = stencil[i % 8 ^ bit] - ((present & bit) == 0 ? 0 : stencil[i % 8]);
  }
}

struct lorenzo_estimate {
  u32 axes;   ///< Or the order of a 1-D tile.
  u32 bytes;  ///< A guess at the integers.
};

/// Estimates the cost of each choice of axes from a sample of the cells, and returns the cheapest.
/// The workspace's values need not be rounded yet. Its masked cells are NaNs, and a cell that is
/// next to one is not counted.
template <class Warp>
GAPLESS_INLINE lorenzo_estimate estimate_lorenzo(Warp warp, workspace const& work,
                                                 tile_box const box, bool has_mask) {
  u32 const lane_samples = has_mask ? 8 : 2;
  u32 reach[3];  // from a cell to its neighbour in each difference; 0 if it has none
  GAPLESS_UNROLL
  for (u32 i = 0; i < 3; ++i) {
    reach[i] = box.dimensions == 1 ? (box.size[0] > 3 ? 1 : 0)
               : box.size[i] > 1   ? box.stride(i)
                                   : 0;
  }

  // Twice the bits of the residuals under each choice, in 16 bits each.
  typename Warp::template lanes<vec16> lane_costs{};
  warp.each_nosync([&](u32 lane) {
    GAPLESS_NO_UNROLL
    for (u32 sample = 0; sample < lane_samples; ++sample) {
      u32 cell = 0;
      GAPLESS_UNROLL
      for (u32 axis = 0; axis < 3; ++axis) {
        constexpr u32 strides[] = {0xD1B5, 0xABC9, 0x8CB9};  // a low-discrepancy sequence
        u32 const margin = reach[axis] == 0 ? 0 : box.dimensions > 1 ? 1 : 3;
        u32 const fraction = (lane * lane_samples + sample) * strides[axis] & 0xFFFF;
        if (axis < box.dimensions) {
          cell += (margin + (fraction * (box.size[axis] - margin) >> 16)) * box.stride(axis);
        }
      }
      float stencil[8];
      GAPLESS_UNROLL
      for (u32 i = 0; i < 8; ++i) {
        u32 const back = (i & 1) * reach[0] + (i >> 1 & 1) * reach[1] + (i >> 2) * reach[2];
        stencil[i] = nearest_integer(work.cell(cell - back));
      }
      difference_stencil(stencil, min(reach[0], 1) | min(reach[1], 1) << 1 | min(reach[2], 1) << 2);
      if (!is_finite(stencil[7])) continue;
      GAPLESS_UNROLL
      for (u32 axes = 0; axes < 8; ++axes) {
        u32 const half_octaves = (bit_cast<u32>(std::fabs(stencil[axes])) >> 22) - 2 * 127;
        lane_costs[lane].word[axes / 2] += (stencil[axes] == 0 ? 0 : 5 + half_octaves)
                                           << axes % 2 * 16;
      }
    }
  });
  vec16 const costs =
      vec_of([&](u32 i) { return warp.sum([&](u32 lane) { return lane_costs[lane].word[i]; }); });

  lorenzo_estimate best{};
  u32 least = ~0U;
  GAPLESS_UNROLL
  for (u32 axes = 0; axes < 8; ++axes) {
    bool const exists =
        box.dimensions == 1 ? (axes & (axes + 1)) == 0 : axes >> box.dimensions == 0;
    u32 const cost = costs.word[axes / 2] >> axes % 2 * 16 & 0xFFFF;
    if (!exists || cost + tuning::handicap(axes, cost) > least) continue;
    least = cost + tuning::handicap(axes, cost);
    best = {box.dimensions == 1 ? popcount(axes) : axes, cost};
  }
  return {best.axes, best.bytes * box.count() / (16 * lane_samples * warp_lanes)};
}

}  // namespace gapless::detail::bounded
