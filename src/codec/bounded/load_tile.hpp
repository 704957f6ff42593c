// The encoder's first pass over a tile's values, which quantises them into the workspace.
#pragma once

#include "codec/bounded/corrections.hpp"
#include "codec/bounded/lorenzo.hpp"

namespace gapless::detail::bounded {

struct loaded_tile {
  /// Of all values, from the fast path only. If one is a NaN, so is one of these.
  extremes<double> values;

  /// Whether the tile's mask and integers leave a value wrong. A cosine tile has no integers yet.
  bool has_misses;
};

/// The rest of `quantise_fast`, once the values are staged.
template <bool Rounds, class Warp, class Format>
GAPLESS_INLINE loaded_tile quantise_staged(Warp warp, Format format, encode_workspace& work,
                                           tile_input const& tile, typename Format::bits absent) {
  using real = typename Format::real;
  using bits = typename Format::bits;
  real const unit = reduced_step(static_cast<real>(tile.scale.step), tile.scaling.step_reduction);
  real const inverse = 1 / unit;
  extremes_finder<real> finder;
  max_magnitude<real> errors;
  auto const bound = static_cast<real>(tile.scale.bound);
  constexpr bool repairs_misses = Rounds && may_miss_on_fast_path(sizeof(bits));
  if constexpr (repairs_misses) work.clear_repairs(warp);
  read_staged_quads(
      warp, work, tile.view, absent, [&](slot at, four<bits> const& values) GAPLESS_INLINE_LAMBDA {
        four<real> const reals = widened(format, values);
        finder.include(reals.of);
        float steps[4];
        bool all_hold = true;
        GAPLESS_UNROLL
        for (u32 i = 0; i < 4; ++i) {
          real const value = reals.of[i];
          if constexpr (Rounds) {
            real const whole = nearest_integer(value, inverse);
            real const decoded = format.rounded(whole * unit);
            errors.include(i, value - decoded);
            all_hold &= format.is_within(value, decoded, bound);
            steps[i] = static_cast<float>(whole);
          } else {
            steps[i] = static_cast<float>(value * inverse);
          }
        }
        work.set_at_offset(quad_offset(at), quad{steps[0], steps[1], steps[2], steps[3]});
        if (!repairs_misses || all_hold) [[likely]]
          return;
        quad_repairs repairs;
        u32 const held = tile.view.box.quad_bits(at.index());
        GAPLESS_UNROLL
        for (u32 i = 0; i < 4; ++i) {
          repair const needed =
              fast_lorenzo_repair(format, reals.of[i], real{steps[i]}, unit, bound);
          repairs.add(i, (held >> i & 1) != 0 ? needed : repair::none);
        }
        repairs.record(warp, work, at.index());
      });
  auto const [low, high, is_uniform] = finder.in_warp(warp);
  constexpr bool keeps_nans_apart =
      !std::is_same_v<Format, plain_format<dtype::float16>>;  // in `widen`
  return {{low, high, is_uniform && keeps_nans_apart}, Rounds && !(errors.in_warp(warp) < bound)};
}

/// Fills the workspace with the values, measured in steps. For a Lorenzo tile it also rounds and
/// checks them, and notes the repairs if it `may_miss_on_fast_path`. The workspace is of use only
/// if the result shows that the tile suits the fast path.
template <class Warp, class Format>
GAPLESS_INLINE loaded_tile quantise_fast(Warp warp, Format format, encode_workspace& work,
                                         tile_input const& tile, bool is_cosine) {
  auto const absent = any_held_value(format, tile.view);
  stage_quads(warp, work, tile.view, absent);
  return is_cosine ? quantise_staged<false>(warp, format, work, tile, absent)
                   : quantise_staged<true>(warp, format, work, tile, absent);
}

/// The same for any tile. It also writes the low bits to `sink`, and sets the workspace's mask. In
/// a Lorenzo tile its cells become NaNs.
template <class Warp, class Format>
GAPLESS_INLINE loaded_tile quantise_general(Warp warp, Format format, workspace& work,
                                            tile_input const& tile, bool is_cosine,
                                            bit_sink<Warp>& sink) {
  using real = typename Format::real;
  using bits = typename Format::bits;
  value_rules const rules{format, tile, is_cosine};
  u32 const low = tile.scaling.low_bits;
  u32 const lows_at = sink.reserve(tile.view.box.count() * low);
  auto const low_span = static_cast<real>(1U << low);
  real const per_low_span = 1 / low_span;
  bool has_misses = false;

  work.mask.clear(warp);
  read_held_quads(warp, format, tile.view, [&](slot at, four<bits> const& values, u32 held) {
    placed_quad const given{format, values};
    u32 const masked = rules.masked(given);
    real counts[4];
    if (is_cosine) {
      GAPLESS_UNROLL
      for (u32 i = 0; i < 4; ++i) counts[i] = rules.in_steps(given.of[i]);
    } else {
      GAPLESS_UNROLL
      for (u32 i = 0; i < 4; ++i)
        counts[i] = (masked >> i & 1) != 0 ? NAN : rules.nearest_count(given.of[i]);
      has_misses |= (rules.misses(given, masked, counts) & held) != 0;
    }
    if (low != 0) [[unlikely]] {
      GAPLESS_UNROLL
      for (u32 i = 0; i < 4; ++i) {
        real const whole = counts[i];
        counts[i] = std::floor(whole * per_low_span);
        if (((held & ~masked) >> i & 1) == 0 || !sink.fits()) continue;
        sink.put(lows_at + tile.view.box.ordinal(4 * at.index() + i) * low,
                 static_cast<u32>(whole - counts[i] * low_span));
      }
    }
    auto const cell = [&](u32 i) {
      return (held >> i & 1) != 0 ? static_cast<float>(counts[i]) : 0;
    };
    work.set_at_offset(quad_offset(at), quad{cell(0), cell(1), cell(2), cell(3)});
    work.mask.set(warp, 4 * at.index(), masked & held);
  });
  return {{}, warp.ballot([&](u32) { return has_misses; }) != 0};
}

}  // namespace gapless::detail::bounded
