// The encoder's first pass over a tile's values, which quantises them into the workspace.
//
// Most tiles take the fast path. A tile with special values, or with values far from zero or near a
// fill value, takes the general path.
#pragma once

#include "codec/bounded/lorenzo.hpp"
#include "codec/bounded/tile_input.hpp"

namespace gapless::detail::bounded {

struct loaded_tile {
  /// Of all values, from the fast path only. If one is a NaN, so is one of these.
  extremes<double> values;

  /// Whether the tile's mask and integers leave a value wrong. A cosine tile has no integers yet.
  bool has_misses;
};

/// Fills the workspace with the values, measured in steps. With `Rounds` it also rounds and checks
/// them. The workspace is of use only if the result shows that the tile suits the fast path.
template <class Format, bool Rounds, class Warp>
GAPLESS_INLINE loaded_tile quantise_fast(Warp warp, workspace& work, tile_input const& tile) {
  using real = typename Format::real;
  using bits = typename Format::bits;
  real const unit = reduced_step(static_cast<real>(tile.scale.step), tile.scaling.step_reduction);
  real const inverse = 1 / unit;
  extremes_finder<real> finder;
  max_magnitude<real> errors;
  read_quads_into<bits>(warp, work, tile.view, [&](slot at, four<bits> const& values, u32 held) {
    float steps[4];
    GAPLESS_UNROLL
    for (u32 i = 0; i < 4; ++i) {
      real const value = Format::widen(values.of[i]);
      if ((held >> i & 1) != 0) finder.include(i, value);
      if constexpr (Rounds) {
        real const whole = nearest_integer(value, inverse);
        errors.include(i, value - Format::widen(Format::narrow(whole * unit)));
        steps[i] = static_cast<float>(whole);
      } else {
        steps[i] = static_cast<float>(value * inverse);
      }
    }
    work.set_at_offset(quad_offset(at), quad{steps[0], steps[1], steps[2], steps[3]});
  });
  auto const [low, high] = finder.in_warp(warp);
  return {{low, high}, Rounds && !(errors.in_warp(warp) < static_cast<real>(tile.scale.bound))};
}

/// The same for any tile. It also writes the low bits to `sink`, and sets the workspace's mask. In
/// a Lorenzo tile its cells become NaNs.
template <class Format, class Warp>
GAPLESS_INLINE loaded_tile quantise_general(Warp warp, workspace& work, tile_input const& tile,
                                            bool is_cosine, bit_sink<Warp>& sink) {
  using real = typename Format::real;
  using bits = typename Format::bits;
  value_rules<Format> const rules{tile, is_cosine};
  u32 const low = tile.scaling.low_bits;
  u32 const lows_at = sink.reserve(tile.view.box.count() * low);
  auto const low_span = static_cast<real>(1U << low);
  real const per_low_span = 1 / low_span;
  bool has_misses = false;

  auto const quantised = [&](u32 cell, bits value) {
    if (is_cosine) return static_cast<float>(rules.in_steps(value));
    real const whole = rules.nearest_count(value);
    has_misses |= !rules.accepts(value, whole);
    if (low == 0) return static_cast<float>(whole);
    real const high = std::floor(whole * per_low_span);
    if (sink.fits()) {
      sink.put(lows_at + tile.view.box.ordinal(cell) * low,
               static_cast<u32>(whole - high * low_span));
    }
    return static_cast<float>(high);
  };
  work.mask.clear(warp);
  read_held_quads<bits>(warp, tile.view, [&](slot at, four<bits> const& values, u32 held) {
    quad cells{};
    u32 masked = 0;
    GAPLESS_UNROLL
    for (u32 i = 0; i < 4; ++i) {
      if ((held >> i & 1) == 0) continue;
      if (rules.masks(values.of[i])) {
        masked |= 1U << i;
        has_misses |= values.of[i] != static_cast<bits>(tile.scaling.masked_value);
        cells[i] = is_cosine ? static_cast<float>(rules.in_steps(values.of[i])) : NAN;
      } else {
        cells[i] = quantised(4 * at.index() + i, values.of[i]);
      }
    }
    work.set_at_offset(quad_offset(at), cells);
    work.mask.set(warp, 4 * at.index(), masked);
  });
  return {{}, warp.ballot([&](u32) { return has_misses; }) != 0};
}

}  // namespace gapless::detail::bounded
