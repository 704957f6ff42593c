// Uniform scalar quantisation of the workspace's floats, with a slightly widened dead zone, and the
// statistics that choose each group's class and the tile's tail shape and step index.
//
// Only the encoder uses this file, so any of it may change without changing what a frame decodes
// to.
#pragma once

#include "codec/common/tans.hpp"
#include "codec/common/tuning.hpp"

namespace gapless::detail::common {

inline constexpr u32 bits_of_one = 0x3F800000;

/// log2(1 + magnitude) in units of 2^-15, read from the float's bits. It is exact at powers of two
/// and linear between them.
GAPLESS_INLINE u32 rough_log(float magnitude) {
  return (bit_cast<u32>(magnitude + 1) - bits_of_one) >> 8;
}

/// The class rises by one for each half octave of the group's geometric mean, which a few large
/// values do not sway.
GAPLESS_INLINE u32 class_for(u32 log_sum, u32 count) {
  if (log_sum == 0) return 0;
  u32 const mean_log = count == 64 ? log_sum / 64 : log_sum / count;
  float const mean = bit_cast<float>(bits_of_one + (mean_log << 8)) - 1;
  return max((bit_cast<u32>(mean) >> 22) - (bit_cast<u32>(0x1p-6F) >> 22), 1);
}

struct group_sums {
  u32 count;
  u32 log_sum;
  float magnitude_sum;
  float product;  ///< The sum of each value times the integer that it rounds to.
};

/// `coded_at` is from `with_coded_cells`.
template <class Rounding, class Coded>
GAPLESS_INLINE group_sums sum_group(workspace& work, u32 base, float scale, Coded const& coded_at) {
  quad magnitudes{};
  quad products{};
  bit_sums logs;
  u32 count = 0;
  GAPLESS_UNROLL_BY(2)
  for (u32 i = 0; i < group_quads; ++i) {
    u32 const offset = base ^ work.group_offsets[i];
    coded_cells const coded{coded_at(offset)};
    quad values = work.at_offset(offset);
    count += coded.count();
    GAPLESS_UNROLL
    for (u32 j = 0; j < 4; ++j) {
      if (!coded.has(j)) values[j] = 0;
    }
    if constexpr (!std::is_void_v<Rounding>) {
      quad const scaled = values * scale;
      values = round_with_offset(scaled, Rounding::offset);
      products = fma(scaled, values, products);
      work.set_at_offset(offset, values);
    }
    magnitudes = magnitudes + abs(values);
    logs.add(abs(values) + splat(1), 8);
  }
  return {count, logs.total() - 4 * group_quads * (bits_of_one >> 8), horizontal_sum(magnitudes),
          horizontal_sum(products)};
}

/// Sets each group's class and returns the tile's tail shape. Unless `Rounding` is void, the cells
/// are first scaled and rounded, and a group is set to zero if it removes too little error to be
/// worth its bits.
///
/// The heavier the tails, the further the logarithm of a group's mean exceeds its mean logarithm.
/// `excess` sums that gap, and `weight` sums what it would be for Gaussian values.
template <class Rounding, class Warp>
GAPLESS_INLINE u32 quantise(Warp warp, workspace& work, integer_context const& tile, float scale) {
  tile.groups().prepare_group_offsets(warp, work);
  typename Warp::template lanes<u32> excess{};
  typename Warp::template lanes<u32> weight{};
  warp.for_each(tile_groups, [&](u32 group) {
    u32 const base = tile.groups().offset_of(group);
    auto [count, log_sum, magnitude_sum, product] = with_coded_cells(
        work, tile,
        [&](auto const& coded_at) { return sum_group<Rounding>(work, base, scale, coded_at); });
    if constexpr (!std::is_void_v<Rounding>) {
      if (magnitude_sum > 0 &&
          Rounding::is_worth_dropping(magnitude_sum, 2 * product - magnitude_sum)) {
        GAPLESS_UNROLL_BY(4)
        for (u16 const step : work.group_offsets) work.set_at_offset(base ^ step, quad{});
        log_sum = 0;
      }
    }
    work.classes[group] = static_cast<u8>(class_for(log_sum, count));
    if (log_sum == 0 || (tile.is_cosine && group == 0)) return;
    u32 const even_log = count * rough_log(magnitude_sum / static_cast<float>(count));
    excess[group % warp_lanes] += (max(even_log, log_sum) - log_sum) >> 8;
    weight[group % warp_lanes] += tuning::even_excess(log_sum, count) >> 8;
  });
  return tuning::tail_shape_for(warp.sum([&](u32 lane) { return excess[lane]; }),
                                warp.sum([&](u32 lane) { return weight[lane]; }));
}

/// Whether magnitudes are more uniform within groups of the other shape than within the usual ones.
/// It looks at half of the groups, which hold the same cells under either shape.
template <class Warp>
GAPLESS_INLINE bool prefers_other_groups(Warp warp, workspace& work, integer_context tile) {
  u32 saved = 0;
  GAPLESS_NO_UNROLL
  for (u32 shape = 0; shape < 2; ++shape) {
    tile.has_other_shape = shape != 0;
    tile.groups().prepare_group_offsets(warp, work);
    u32 const cost = warp.sum([&](u32 lane) {
      u32 const group = lane % 4 + lane / 4 * 8;
      group_sums const sums = with_coded_cells(work, tile, [&](auto const& coded_at) {
        return sum_group<void>(work, tile.groups().offset_of(group), 1, coded_at);
      });
      if (sums.count == 0) return 0U;
      float const mean = sums.magnitude_sum / static_cast<float>(sums.count);
      return sums.count * (rough_log(4 * mean) >> 4);
    });
    saved = shape == 0 ? cost : saved - cost;
    warp.barrier();
  }
  return static_cast<i32>(saved) > 0;
}

/// `mean_square` is that of the coefficients, measured in bounds and each capped at 1. The less
/// energy lies below the bound, the coarser the step can be before the errors add up to need
/// corrections.
GAPLESS_INLINE u32 step_index_for(float mean_square, u32 dimensions) {
  float const steps = tuning::coefficient_steps(std::sqrt(mean_square), dimensions);
  return min((bit_cast<u32>(steps) - bit_cast<u32>(0.5F) + (1U << 19)) >> 20, 31);
}

/// The step index for the coefficients in the workspace.
template <class Warp>
GAPLESS_INLINE u32 choose_step_index(Warp warp, workspace const& work, tile_box const& box) {
  u32 const energy = warp.sum([&](u32 lane) {
    quad sum{};
    GAPLESS_UNROLL_BY(4)
    for (u32 row = 0; row < tile_quads / warp_lanes; ++row) {
      quad const values = work.at_offset(quad_offset(row * warp_lanes) ^ quad_offset(lane));
      quad const magnitudes = min_each(abs(values), 0.5F);
      sum = fma(magnitudes, magnitudes, sum);
    }
    return static_cast<u32>(horizontal_sum(sum) * 1024);
  });
  float const mean = static_cast<float>(energy + 1) / static_cast<float>(256 * box.count());
  return step_index_for(mean, box.dimensions);
}

}  // namespace gapless::detail::common
