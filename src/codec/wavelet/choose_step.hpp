// The encoder's passes that choose how coarsely a brick's coefficients are quantised.
//
// Corrections arise where many coefficients are large enough to be rounded and not dropped. The
// choice therefore follows the busiest parts of the brick: it samples neighbourhoods, and weights
// each by its own energy.
#pragma once

#include "codec/common/quantiser.hpp"
#include "codec/common/scaling.hpp"
#include "codec/wavelet/brick_stats.hpp"
#include "codec/wavelet/lifting.hpp"

namespace gapless::detail::wavelet {

/// Each work item measures the energy of one neighbourhood's coefficients in the two finest levels.
struct sample_energy {
  using memory = no_memory;

  static constexpr u32 cells = 512;
  static constexpr float scale = 4096;  ///< Sums are integers, so their order does not matter.

  batch_work work;
  scratch_box levels[2];  ///< The second has no cells if there is no such level.

  [[nodiscard]] constexpr u32 items_per_brick() const {
    return min(ceil_div(work.extents.count(), cells), tuning::energy_samples);
  }

  template <class Warp>
  GAPLESS_INLINE void operator()(Warp warp, memory&, u32 work_index) const {
    brick_part const part{work_index, items_per_brick()};
    u32 const bits = ceil_div(9U, work.dimensions);
    u32 corner[3];
    GAPLESS_UNROLL
    for (u32 axis = 0; axis < 3; ++axis)
      corner[axis] = sample_position(3 * part.index + axis, work.extents.size[axis]) >> bits
                                                                                            << bits;

    // The low half of a word sums the energy, and the high half counts the cells.
    u64 const sums = warp.sum([&](u32 lane) {
      u64 lane_sums = 0;
      GAPLESS_UNROLL_BY(4)
      for (u32 cell = lane; cell < cells; cell += warp_lanes) {
        lane_sums +=
            weigh(part.brick, corner[0] + (cell & low_bits(bits)),
                  corner[1] + (cell >> bits & low_bits(bits)), corner[2] + (cell >> 2 * bits));
      }
      return lane_sums;
    });
    u64 const energy = static_cast<u32>(sums) / static_cast<u32>(sums >> 32);
    warp.for_each(2, [&](u32 i) {
      atomic_word::add(work.bricks[part.brick].energy[i], i == 0 ? energy : energy * energy);
    });
  }

  [[nodiscard]] GAPLESS_INLINE u64 weigh(u32 brick, u32 x, u32 y, u32 z) const {
    u32 const* const size = work.extents.size;
    if (x >= size[0] || y >= size[1] || z >= size[2]) return 0;
    u32 const level = countr_zero(x | y | z);
    if (level > 1 || levels[level].extents.count() == 0) return join_words(0, 1);
    volume const array = work.in_scratch(brick, levels[level]);
    u8 const* const address =
        array.at(split_place(x >> level, array.extents.size[0]), y >> level, z >> level);
    float const bounds = with_real(work.kind, [&]<class Real>(Real) {
      return static_cast<float>(min<Real>(2 * std::fabs(load<Real>(address)), 1));
    });
    return join_words(static_cast<u32>(bounds * bounds * scale), 1);
  }
};

/// Chooses each brick's step reduction and step index, and writes its scaling and its limits to the
/// index.
struct choose_brick_scaling {
  using memory = no_memory;

  batch_work work;

  template <class Warp>
  GAPLESS_INLINE void operator()(Warp warp, memory&, u32 work_index) const {
    warp.for_each(1, [&](u32) {
      brick_state& brick = work.bricks[work_index];
      brick.limits = common::value_limits::of(brick.range);
      if (!brick.range.is_empty()) {
        brick.scaling.step_reduction = with_format(work.kind, [&]<class Format>(Format format) {
          using real = typename Format::real;
          auto const largest = static_cast<real>(max(-brick.limits.low, brick.limits.high));
          return common::step_reduction_for(format, {brick.bound, brick.step}, largest, real{0});
        });
      }
      // Every coefficient of the coarser levels is taken to be large.
      float const coarse = 1 / static_cast<float>(1U << 2 * work.dimensions);
      float const fine =
          static_cast<float>(brick.energy[1]) / static_cast<float>(brick.energy[0] + 1);
      brick.scaling.step_index =
          common::step_index_for(coarse + fine / sample_energy::scale, work.dimensions);

      u8* const entry = work.frame + work.layout.scaling_at(brick.number);
      store_u64(entry, brick.scaling.origin);
      store_u64(entry + 8, join_words(brick.scaling.step_reduction, brick.scaling.step_index));
      u8* const limits = work.frame + work.layout.limits_at(brick.number);
      store_u64(limits, bit_cast<u64>(brick.limits.low));
      store_u64(limits + 8, bit_cast<u64>(brick.limits.high));
    });
  }
};

}  // namespace gapless::detail::wavelet
