// The encoder's choice for a band's tile: the axes along which it takes the DCT.
//
// A band is often still smooth along the axes in which it is low-pass, or rings at one frequency.
// The DCT then gathers it into a few coefficients, whereas it would scatter a sharp feature over
// many.
#pragma once

#include "codec/common/dct.hpp"
#include "codec/common/quantiser.hpp"
#include "codec/wavelet/tuning.hpp"

namespace gapless::detail::wavelet {

/// Estimates the bits that coding the cells takes, in units of 2^-15 and with a constant added.
GAPLESS_INLINE u32 rough_cost(float const (&cells)[16]) {
  u32 cost = 0;
  GAPLESS_UNROLL
  for (float const cell : cells) cost += bit_cast<u32>(std::fabs(cell) + tuning::cost_floor) >> 8;
  return cost;
}

#ifndef __CUDACC__
GAPLESS_INLINE u32 rough_cost(quad const (&cells)[16]) {
  bit_sums cost;
  GAPLESS_UNROLL
  for (quad const& cell : cells) cost.add(abs(cell) + tuning::cost_floor, 8);
  return cost.total();
}
#endif

/// What the DCT along an axis saves on its full runs, taking as many at once as `Lines` has floats.
template <class Lines, class Warp>
GAPLESS_INLINE u32 saved_by_dct(Warp warp, common::workspace const& work,
                                common::tile_box const& box, u32 axis) {
  using columns = common::column<Lines>;
  return warp.sum([&](u32 lane) GAPLESS_INLINE_LAMBDA {
    u32 lane_sum = 0;
    GAPLESS_NO_UNROLL
    for (u32 index = lane; index < columns::in_a_tile; index += warp_lanes) {
      columns const line{index, box.stride(axis)};
      if (box.run_from(line.first_cell(), axis, 16) < 16) continue;
      Lines cells[16];
      Lines spectrum[16];
      axis == 0 ? work.read_run(index * columns::width, cells) : line.read(work, cells);
      common::transform_16<true>(cells, spectrum);
      lane_sum += rough_cost(cells) - rough_cost(spectrum);
    }
    return lane_sum;
  });
}

/// Returns a bit for each axis along which the DCT saves bits. Each axis is tested alone, on the
/// full runs of 16 cells along it.
template <class Warp>
GAPLESS_INLINE u32 choose_axes(Warp warp, common::workspace const& work,
                               common::tile_box const& box) {
  u32 axes = 0;
  GAPLESS_NO_UNROLL
  for (u32 axis = 0; axis < box.dimensions; ++axis) {
    // Along x, neighbouring runs can differ in length. Along y and z, they are as long or all zero.
    u32 const saved = common::column<simd_floats>::width > 1 && (axis != 0 || box.is_full())
                          ? saved_by_dct<simd_floats>(warp, work, box, axis)
                          : saved_by_dct<float>(warp, work, box, axis);
    axes |= static_cast<i32>(saved) > 0 ? 1U << axis : 0;
  }
  warp.barrier();
  return axes;
}

}  // namespace gapless::detail::wavelet
