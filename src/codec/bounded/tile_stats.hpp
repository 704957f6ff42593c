// The statistics from which the encoder chooses the scaling of a tile that does not suit the fast
// path: its origin, step reduction, low bits and masked value.
#pragma once

#include "codec/bounded/lorenzo.hpp"
#include "codec/bounded/tile_input.hpp"
#include "codec/bounded/tuning.hpp"
#include "codec/common/range.hpp"

namespace gapless::detail::bounded {

/// Up to so many steps from the origin, the arithmetic's own rounding fits in the step's margin.
template <class Real>
inline constexpr float exact_steps = sizeof(Real) == 8 ? 0x1p19F : 0x1p13F;

/// The DCT works in floats, which are precise enough only up to this many steps.
inline constexpr float most_cosine_steps = 0x1p19F;

/// What one pass over a tile finds, given which of its values are masked.
template <class Real>
struct tile_survey {
  extremes<Real> unmasked;  ///< Their positions.
  u64 median;               ///< Of a sample of those.
  u64 masked_value;         ///< The most common in a sample of the masked values.
  bool has_masked;
  bool has_one_masked_value;
};

template <class Warp, class Format, class Real>
GAPLESS_INLINE tile_survey<Real> survey_tile(Warp warp, Format format, tile_view const& view,
                                             masking_rule<Real> const& rule) {
  using bits = typename Format::bits;
  typename Warp::template lanes<bits> samples[2] = {};  // unmasked, and masked
  typename Warp::template lanes<u32> has_sample{};      // four bits for each
  extremes_finder<Real> finder;
  bits ones = 0;  // the bits that are set in some masked value
  bits zeros = 0;
  read_held_quads(warp, format, view, [&](slot at, four<bits> const& values, u32 held) {
    placed_quad const given{format, values};
    u32 const masked = rule.masked(given) & held;
    u32 const unmasked = held & ~masked;
    finder.include(
        {given.of[0].position, given.of[1].position, given.of[2].position, given.of[3].position},
        unmasked);
    has_sample[at.lane] |= unmasked | masked << 4;
    GAPLESS_UNROLL
    for (u32 i = 0; i < 4; ++i) {
      bits const value = values.of[i];
      bool const is_masked = (masked >> i & 1) != 0;
      bool const is_unmasked = (unmasked >> i & 1) != 0;
      samples[0][at.lane] = is_unmasked ? value : samples[0][at.lane];
      samples[1][at.lane] = is_masked ? value : samples[1][at.lane];
      ones |= is_masked ? value : 0;
      zeros |= is_masked ? static_cast<bits>(~value) : 0;
    }
  });
  auto const lanes_with = [&](u32 kind) {
    return warp.ballot([&](u32 lane) { return (has_sample[lane] & kind) != 0; });
  };
  u32 const with_masked = lanes_with(0xF0);
  u64 const mode = mode_of(warp, samples[1], with_masked);
  u32 const with_others = with_masked & warp.ballot([&](u32 lane) {
    return (ones & zeros) != 0 || samples[1][lane] != mode;
  });
  return {finder.in_warp(warp), median_of(warp, format, samples[0], lanes_with(0x0F)), mode,
          with_masked != 0, with_others == 0};
}

template <class Real>
struct tile_stats {
  extremes<Real> ordinary;
  tile_scaling scaling;
  bool suits_cosine;
  bool is_constant;  ///< Every value is the masked one.
};

/// For a tile that has special values, values near a fill value, or values far from zero.
///
/// The first survey masks only the special values. If it finds that others lie out of the origin's
/// reach, a second one masks those too.
template <class Warp, class Format>
GAPLESS_INLINE tile_stats<typename Format::real> gather_tile_stats(Warp warp, Format format,
                                                                   tile_input const& tile) {
  using real = typename Format::real;
  auto const step = static_cast<real>(tile.scale.step);
  tile_stats<real> stats{};
  masking_rule<real> rule{*tile.fills, 0, INFINITY};
  tile_survey<real> survey;
  GAPLESS_NO_UNROLL
  for (bool is_first = true;; is_first = false) {
    survey = survey_tile(warp, format, tile.view, rule);
    if (!is_first) break;
    stats.ordinary = survey.unmasked;
    if (survey.unmasked.is_empty()) break;
    real const median = format.widen(static_cast<typename Format::bits>(survey.median));
    bool const is_far = !(survey.unmasked.largest() < exact_steps<real> * step);
    bool const helps_prediction =
        survey.has_masked && std::fabs(median) > tuning::least_origin_steps * step;
    stats.scaling.origin = step > 0 && (is_far || helps_prediction) ? survey.median : 0;
    rule = masking_rule<real>::of(format, tile, stats.scaling.origin);
    if (rule.reaches(survey.unmasked.low) && rule.reaches(survey.unmasked.high)) break;
  }
  if constexpr (!Format::is_plain) {
    if (format.is_pointwise())
      stats.ordinary = ordinary_extremes(warp, format, tile.view, *tile.fills);
  }
  stats.scaling.has_mask = survey.has_masked;
  stats.scaling.masked_value = survey.masked_value;
  if (survey.unmasked.is_empty()) {
    stats.is_constant = survey.has_one_masked_value;
    return stats;
  }

  real steps = max(rule.origin - survey.unmasked.low, survey.unmasked.high - rule.origin) / step;
  if (!tile.keeps_grid || !(std::fabs(rule.origin / step) < grid_steps<real>)) {
    stats.scaling.step_reduction =
        step_reduction_for(format, tile.scale, survey.unmasked.largest(), steps);
  }
  steps = steps / reduced_step(real{1}, stats.scaling.step_reduction) + 2;
  stats.scaling.low_bits = max(bit_width(static_cast<u64>(steps)), lorenzo_bits) - lorenzo_bits;
  stats.suits_cosine = steps < most_cosine_steps;
  return stats;
}

}  // namespace gapless::detail::bounded
