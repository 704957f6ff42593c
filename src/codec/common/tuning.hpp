// The quantiser's rules of thumb and the shared kernels' launch shapes. None is part of the format.
#pragma once

#include "simt/portable.hpp"

namespace gapless::detail::common::tuning {

// -- Choices that change a frame. They were fitted to simulated and measured fields. -------------

/// The rules of `quantise` for a cosine tile.
struct rounding {
  /// Under a half, since zeros are cheap.
  static constexpr float offset = 0.47F;

  /// Whether to zero a group whose integers' magnitudes sum to `ones`, and which removes `gain` of
  /// squared error, in squared steps.
  static constexpr bool is_worth_dropping(float ones, float gain) {
    return ones < 16 && gain < 2 + 0.3F * ones;
  }
};

/// The step multiplier to aim for. `rms` is that of the coefficients, measured in bounds and each
/// capped at 1. A transform of fewer dimensions spreads a coefficient's error over fewer values, so
/// it gets less leeway.
constexpr float coefficient_steps(float rms, u32 dimensions) {
  return min(0.615F + 0.266F / rms, dimensions == 3 ? 7.0F : dimensions == 2 ? 2.0F : 1.1F);
}

/// About what `quantise` finds as the excess of a group of Gaussian values.
constexpr u32 even_excess(u32 log_sum, u32 count) { return min(log_sum / 8, count << 14); }

constexpr u32 tail_shape_for(u32 excess, u32 even) {
  return 4 * excess < 5 * even ? 0 : 4 * excess < 9 * even ? 1 : 2;
}

/// How far a masked value may lie outside the `range` of its tile's others and be left as it is.
constexpr float plausible_margin(float range) { return range / 8; }

/// How often inpainted cells are smoothed along each axis, and how hard in each round.
inline constexpr u32 smoothing_rounds = 2;
constexpr float smoothing_weight(u32 round) { return round == 0 ? 0.8F : 0.5F; }

// -- Launch shapes, for an H100. ---------------------------------------------------------------

/// Twelve tiles and the tables fill a multiprocessor's shared memory.
inline constexpr u32 block_warps = 12;

/// A block takes this many tiles at a time, since neighbours along x share cache lines and DRAM
/// pages.
inline constexpr u32 adjacent_tiles = 4;

inline constexpr u32 range_threads = 256;

inline constexpr u32 index_warps = 8;
inline constexpr u32 pack_threads = 256;
inline constexpr u32 pack_vecs_per_thread = 2;

}  // namespace gapless::detail::common::tuning
