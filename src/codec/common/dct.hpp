// The separable, orthonormal DCT-II (Ahmed, Natarajan and Rao, 1974) of a tile, in place in the
// workspace. It is applied to each aligned run of 16 cells along each axis.
//
// A lane transforms a run in registers by even-odd decomposition (a partial butterfly): the 16
// values fold into sums and differences four times over, which takes 116 operations. The n < 16
// values at a ragged edge get the DCT of length n, so an edge pays for no padding.
//
// Invariants
//   - The order of the inverse's operations is part of the format (docs/format-bounded.md).
//   - Cells outside the tile's box are zero before and after.
#pragma once

#include "codec/common/fixed_tables.hpp"
#include "codec/common/tile_grid.hpp"
#include "codec/common/workspace.hpp"

namespace gapless::detail::common {

/// The weights of the odd frequencies once the 16 values are folded down to `Length`.
template <u32 Length>
struct odd_weights {
  float of[Length / 2][Length / 2];

  consteval odd_weights() : of{} {
    for (u32 k = 0; k < Length / 2; ++k) {
      for (u32 i = 0; i < Length / 2; ++i)
        of[k][i] = cosine_weight(16, (2 * k + 1) * 16 / Length, i);
    }
  }
};

template <u32 Length, class T>
GAPLESS_INLINE void fold_to_spectrum(T const (&values)[Length], T (&spectrum)[16]) {
  if constexpr (Length == 1) {
    spectrum[0] = values[0] * 0.25F;
  } else {
    constexpr u32 half = Length / 2;
    constexpr odd_weights<Length> weights;
    T even[half];
    T odd[half];
    GAPLESS_UNROLL
    for (u32 i = 0; i < half; ++i) {
      even[i] = values[i] + values[Length - 1 - i];
      odd[i] = values[i] - values[Length - 1 - i];
    }
    GAPLESS_UNROLL
    for (u32 k = 0; k < half; ++k) {
      T sum = odd[0] * weights.of[k][0];
      GAPLESS_UNROLL
      for (u32 i = 1; i < half; ++i) sum = fma(odd[i], weights.of[k][i], sum);
      spectrum[(2 * k + 1) * 16 / Length] = sum;
    }
    fold_to_spectrum(even, spectrum);
  }
}

template <u32 Length, class T>
GAPLESS_INLINE void unfold_spectrum(T const (&spectrum)[16], T (&values)[Length]) {
  if constexpr (Length == 1) {
    values[0] = spectrum[0] * 0.25F;
  } else {
    constexpr u32 half = Length / 2;
    constexpr odd_weights<Length> weights;
    T even[half];
    unfold_spectrum(spectrum, even);
    GAPLESS_UNROLL
    for (u32 i = 0; i < half; ++i) {
      T odd = spectrum[16 / Length] * weights.of[0][i];
      GAPLESS_UNROLL
      for (u32 k = 1; k < half; ++k) {
        odd = fma(spectrum[(2 * k + 1) * 16 / Length], weights.of[k][i], odd);
      }
      values[i] = even[i] + odd;
      values[Length - 1 - i] = even[i] - odd;
    }
  }
}

template <bool Forward, class T>
GAPLESS_INLINE void transform_16(T const (&in)[16], T (&out)[16]) {
  if constexpr (Forward) {
    fold_to_spectrum(in, out);
  } else {
    unfold_spectrum(in, out);
  }
}

/// Transforms the `length` < 16 cells that start at `first`, `stride` apart.
GAPLESS_OUTLINE void transform_short(workspace& work, short_cosines const& cosines, bool is_forward,
                                     u32 first, u32 stride, u32 length) {
  assume_shared(&work);
  float in[15];
  GAPLESS_UNROLL
  for (u32 i = 0; i < 15; ++i) in[i] = i < length ? work.cell(first + i * stride) : 0;
  auto const& weights = cosines.weights[length];
  GAPLESS_NO_UNROLL
  for (u32 k = 0; k < length; ++k) {
    float sum = 0;
    GAPLESS_UNROLL
    for (u32 i = 0; i < 15; ++i) sum = fma(in[i], is_forward ? weights[k][i] : weights[i][k], sum);
    work.set_cell(first + k * stride, sum);
  }
}

/// Transforms as many full runs along x as `Lines` has floats.
template <bool Forward, class Lines>
GAPLESS_INLINE void transform_run(workspace& work, u32 run) {
  Lines in[16];
  Lines out[16];
  work.read_run(run, in);
  transform_16<Forward>(in, out);
  work.write_run(run, out);
}

/// Transforms along x, then y, then z, in both the forward and the inverse direction. Bit i of
/// `axes` says whether axis i is transformed. The x-y planes from number `planes` on must be zero,
/// and the passes along x and y skip them.
template <bool Forward, class Warp>
GAPLESS_INLINE void transform(Warp warp, workspace& work, tile_box const& box,
                              short_cosines const& cosines, u32 planes = 16, u32 axes = 7) {
  auto const length_from = [&](u32 cell, u32 axis) {
    return box.is_full() ? 16 : box.run_from(cell, axis, 16);
  };
  u32 const runs = axes % 2 * planes * tile_runs / 16;
  if (constexpr u32 width = column<simd_floats>::width; width > 1 && box.is_full()) {
    for (u32 run = 0; run < runs; run += width) transform_run<Forward, simd_floats>(work, run);
  } else {
    warp.for_each(runs, [&](u32 run) GAPLESS_INLINE_LAMBDA {
      if (u32 const length = length_from(16 * run, 0); length < 16) [[unlikely]] {
        return transform_short(work, cosines, Forward, 16 * run, 1, length);
      }
      transform_run<Forward, float>(work, run);
    });
  }

  using columns = column<bundle>;
  GAPLESS_NO_UNROLL
  for (u32 axis = 1; axis < box.dimensions; ++axis) {
    if ((axes >> axis & 1) == 0) continue;
    warp.for_each(
        columns::in_a_tile / 16 * (axis == 1 ? planes : 16), [&](u32 index) GAPLESS_INLINE_LAMBDA {
          columns const lines{index, box.stride(axis)};
          if (u32 const length = length_from(lines.first_cell(), axis); length < 16) [[unlikely]] {
            for (u32 i = 0; i < columns::width && length > 0; ++i) {
              transform_short(work, cosines, Forward, lines.first_cell() + i, box.stride(axis),
                              length);
            }
            return;
          }
          bundle in[16];
          bundle out[16];
          lines.read(work, in);
          transform_16<Forward>(in, out);
          lines.write(work, out);
        });
  }
}

/// How many x-y planes of a 3-D tile's spectrum its active groups reach. A smooth tile uses few,
/// which spares the inverse transform up to half of its work.
template <class Warp>
GAPLESS_INLINE u32 planes_in_use(Warp warp, workspace const& work, tile_box const& box,
                                 u32 active) {
  if (box.dimensions < 3) return 16;
  return warp.max([&](u32 lane) {
    u32 planes = 4;
    for (u32 active_index = lane; active_index < active; active_index += warp_lanes) {
      u32 const group = work.active[active_index];
      planes = max(planes, 4 + (group & 4) + (group >> 2 & 8));
    }
    return planes;
  });
}

}  // namespace gapless::detail::common
