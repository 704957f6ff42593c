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

/// Transforms the `length` < 16 cells that start at `first`, `stride` apart, and those of as many
/// neighbouring lines as `Lines` has floats.
template <class Lines>
GAPLESS_OUTLINE void transform_short(workspace& work, short_matrix const& matrix, u32 first,
                                     u32 stride, u32 length) {
  assume_shared(&work);
  assume_global(&matrix);
  Lines sums[16] = {};
  GAPLESS_UNROLL_BY(2)
  for (u32 i = 0; i < length; ++i) {
    auto const in = load<Lines>(work.cells + cell_offset(first + i * stride));
    GAPLESS_UNROLL
    for (u32 k = 0; k < 16; k += 4) {
      auto const weights = load<quad>(&matrix.weights[i][k]);
      GAPLESS_UNROLL
      for (u32 j = 0; j < 4; ++j) sums[k + j] = fma(in, weights[j], sums[k + j]);
    }
  }
  GAPLESS_UNROLL
  for (u32 k = 0; k < 15; ++k) {
    if (k == length) break;
    store(work.cells + cell_offset(first + k * stride), sums[k]);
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

/// The pass along x, over the tile's first `runs`.
template <bool Forward, class Warp>
GAPLESS_INLINE void transform_rows(Warp warp, workspace& work, tile_box const& box,
                                   short_matrix const* matrices, u32 runs) {
  if (constexpr u32 width = column<simd_floats>::width; width > 1 && box.is_full()) {
    for (u32 run = 0; run < runs; run += width) transform_run<Forward, simd_floats>(work, run);
    return;
  }
  warp.for_each(runs, [&](u32 run) GAPLESS_INLINE_LAMBDA {
    if (box.is_full() || box.run_from(16 * run, 0, 16) == 16)
      transform_run<Forward, float>(work, run);
  });

  // The short runs at the rows' ends have a loop of their own, so that the warp does not diverge.
  u32 const length = box.size[0] % 16;
  if (length == 0) [[likely]]
    return;
  warp.for_each(ceil_div(16 * runs, box.edge()), [&](u32 row) GAPLESS_INLINE_LAMBDA {
    u32 const first = row * box.edge() + box.size[0] - length;
    if (box.holds(first)) transform_short<float>(work, matrices[length], first, 1, length);
  });
}

/// Transforms along x, then y, then z, in both the forward and the inverse direction. Bit i of
/// `axes` says whether axis i is transformed. The x-y planes from number `planes` on must be zero,
/// and the passes along x and y skip them.
template <bool Forward, class Warp>
GAPLESS_INLINE void transform(Warp warp, workspace& work, tile_box const& box,
                              short_cosines const& cosines, u32 planes = 16, u32 axes = 7) {
  short_matrix const* const matrices = Forward ? cosines.forward : cosines.inverse;
  GAPLESS_NO_UNROLL
  for (u32 axis = 0; axis < (box.is_full() ? 0 : box.dimensions); ++axis)
    warp.prefetch_l1(&matrices[box.size_along(axis) % 16], sizeof(short_matrix));
  transform_rows<Forward>(warp, work, box, matrices, axes % 2 * planes * tile_runs / 16);

  using columns = column<bundle>;
  GAPLESS_NO_UNROLL
  for (u32 axis = 1; axis < box.dimensions; ++axis) {
    if ((axes >> axis & 1) == 0) continue;
    warp.for_each(
        columns::in_a_tile / 16 * (axis == 1 ? planes : 16), [&](u32 index) GAPLESS_INLINE_LAMBDA {
          columns const lines{index, box.stride(axis)};
          u32 const length = box.is_full() ? 16 : box.run_from(lines.first_cell(), axis, 16);
          if (length < 16) [[unlikely]] {
            if (length != 0) {
              transform_short<bundle>(work, matrices[length], lines.first_cell(), box.stride(axis),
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
