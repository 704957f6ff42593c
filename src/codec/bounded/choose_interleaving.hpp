// Whether a frame interleaves its thin axes (common/interleaving.hpp), and with which axis. The
// encoder estimates the cost of the Lorenzo residuals under each choice from one sample of the
// array.
#pragma once

#include "codec/bounded/jobs.hpp"
#include "codec/bounded/lorenzo.hpp"
#include "codec/common/quantiser.hpp"

namespace gapless::detail::bounded {

/// A value of the array, and the ways from it to its neighbours.
class array_sample {
 public:
  /// It has `margin` neighbours before it along each spanned axis.
  GAPLESS_INLINE array_sample(encode_job const& job, u32 number, u32 margin)
      : thin_{job.thin}, address_{job.input.data} {
    auto const below = [&](u64 count, u32 axis) {
      return (word_checksum(axis, number) >> 32) * min<u64>(count, ~0U) >> 32;
    };
    thin_index_ = static_cast<u32>(below(thin_.indices, shape::max_rank));
    u32 spanned = 0;
    GAPLESS_NO_UNROLL
    for (u32 axis = job.grid.axes; axis-- > 0;) {
      if ((thin_.axes >> axis & 1) != 0) continue;
      u32 const least = job.grid.edge_bits(axis) != 0 ? margin : 0;
      address_ += static_cast<i64>(least + below(job.grid.extents[axis] - least, axis)) *
                  job.input.strides[axis];
      if (least == 0) continue;
      GAPLESS_UNROLL
      for (u32 i = 0; i < 3; ++i)
        strides_[i] = i == spanned ? job.input.strides[axis] : strides_[i];
      ++spanned;
    }
  }

  /// The value that is back[i] cells earlier along the tile's axis i.
  [[nodiscard]] GAPLESS_INLINE u8 const* neighbour(interleaving order, u32 const (&back)[3]) const {
    u8 const* address = address_;
    u32 thin_index = thin_index_;
    GAPLESS_UNROLL
    for (u32 axis = 0; axis < 3; ++axis) {
      u32 steps = back[axis];
      if (axis + 1 == static_cast<u32>(order)) {
        for (steps = 0; thin_index < back[axis]; ++steps) thin_index += thin_.indices;
        thin_index -= back[axis];
      }
      address -= steps * strides_[axis];
    }
    return address + thin_.offsets[thin_index];
  }

 private:
  thin_axes const& thin_;
  u8 const* address_;
  i64 strides_[3] = {};
  u32 thin_index_;
};

/// The mean bits of a residual under the best axes. It is infinite if too few samples are ordinary.
template <class Warp>
GAPLESS_INLINE float sampled_bits(Warp warp, encode_job const& job, interleaving order,
                                  double step) {
  runtime_format const format{job.kind};
  u32 const dimensions = job.grid.dimensions;
  double const per_step = 1 / step;
  struct sums {
    u32 count;
    u32 logs[8];
  };
  typename Warp::template lanes<sums> totals{};
  warp.each_nosync([&](u32 lane) {
    GAPLESS_NO_UNROLL
    for (u32 number = lane; number < tuning::interleaving_samples; number += warp_lanes) {
      array_sample const sample{job, number, dimensions == 1 ? 3U : 1U};
      u64 values[8];
      GAPLESS_UNROLL
      for (u32 i = 0; i < 8; ++i) {
        u32 const back[] = {dimensions == 1 ? popcount(i) : i % 2, i / 2 % 2, i / 4};
        values[i] = format.read(sample.neighbour(order, back));
      }
      double const origin = format.position_of(format.widen(values[0]));
      float stencil[8];
      GAPLESS_UNROLL
      for (u32 i = 0; i < 8; ++i) {
        double const value = format.widen(values[i]);
        stencil[i] = static_cast<float>((format.position_of(value) - origin) * per_step);
        if (job.kind.real_width() == 8 ? job.fills.holds(value)
                                       : job.fills.holds(static_cast<float>(value)))
          stencil[i] = NAN;
      }
      difference_stencil(stencil, dimensions == 2 ? 3 : 7);
      if (!(std::fabs(stencil[7]) < 0x1p100F)) continue;
      ++totals[lane].count;
      GAPLESS_UNROLL
      for (u32 axes = 1; axes < 8; ++axes)
        totals[lane].logs[axes] += rough_log(2 * std::fabs(stencil[axes]));
    }
  });
  u32 const count = warp.sum([&](u32 lane) { return totals[lane].count; });
  u32 least = ~0U;
  GAPLESS_UNROLL
  for (u32 axes = 1; axes < 8; ++axes) {
    u32 const logs = warp.sum([&](u32 lane) { return totals[lane].logs[axes]; });
    if (dimensions != 2 || axes < 4) least = min(least, logs);
  }
  return count < tuning::interleaving_samples / 8
             ? INFINITY
             : static_cast<float>(least) * 0x1p-15F / static_cast<float>(count);
}

/// How many tiles there are for each value, leaving out the empty ones.
GAPLESS_INLINE float tiles_per_value(encode_job const& job, interleaving order) {
  float share = 1;
  u32 spanned = 0;
  GAPLESS_NO_UNROLL
  for (u32 axis = job.grid.axes; axis-- > 0;) {
    u32 const bits = job.grid.edge_bits(axis);
    if (bits == 0) continue;
    u64 const extent =
        job.grid.extents[axis] * (++spanned == static_cast<u32>(order) ? job.thin.indices : 1);
    share *= static_cast<float>((extent + low_bits(bits)) >> bits) / static_cast<float>(extent);
  }
  return share;
}

template <class Warp>
GAPLESS_INLINE interleaving choose_interleaving(Warp warp, encode_job const& job, double step) {
  interleaving best = interleaving::none;
  if (!job.may_interleave || step == 0) return best;
  float least = 0;
  GAPLESS_NO_UNROLL
  for (u32 i = 0; i <= job.grid.dimensions; ++i) {
    auto const order = static_cast<interleaving>(i);
    float const bits = sampled_bits(warp, job, order, step) +
                       tuning::tile_overhead_bits * tiles_per_value(job, order);
    if (i == 0) {
      least = is_finite(bits) ? tuning::interleaving_must_beat(bits) : 0;
    } else if (bits < least) {
      least = bits;
      best = order;
    }
  }
  return best;
}

}  // namespace gapless::detail::bounded
