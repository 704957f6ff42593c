// Choosing a tile's scaling (tile_scaling.hpp), on either path. Both functions leave it in the
// workspace's `input`, and widen the frame's `range` by the tile's ordinary values.
#pragma once

#include "codec/bounded/tile_stats.hpp"

namespace gapless::detail::bounded {

enum class verdict : u8 {
  unknown,
  suits,                ///< The tile can be coded on this path.
  suits_once_reloaded,  ///< It has a step reduction, which the workspace's values lack.
  suits_only_lorenzo,
  all_zero,  ///< It needs no payload.
  constant,  ///< Every value is the scaling's `masked_value`.
  needs_general_path,
};

template <class Warp, class Real>
GAPLESS_INLINE void widen_range(Warp warp, value_range& range, extremes<Real> const& ordinary) {
  warp.for_each(ordinary.is_empty() ? 0 : 1,
                [&](u32) { range.include_atomically(ordinary.low, ordinary.high); });
}

/// `values` is what `quantise_fast` found with no scaling.
template <class Warp, class Format>
GAPLESS_INLINE verdict choose_fast_scaling(Warp warp, Format format, encode_workspace& work,
                                           extremes<double> const& values, value_range& range) {
  using real = typename Format::real;
  tile_input const& tile = work.input;
  auto const step = static_cast<real>(tile.scale.step);
  extremes<real> const all{static_cast<real>(values.low), static_cast<real>(values.high)};
  real const reach = exact_steps<real> * step;
  if (-all.low < reach && all.high < reach &&
      !tile.fills->has_any_between(all.low - step, all.high + step)) [[likely]] {
    widen_range(warp, range, all);
    if (2 * all.largest() < step) return verdict::all_zero;
    if (format.width() > 2 || tile.keeps_grid) return verdict::suits;
    u32 const reduction =
        step_reduction_for(format, tile.scale, all.largest() + step, all.largest() / step);
    work.set_scaling(warp, {reduction, 0, false, 0, 0});
    return reduction == 0 ? verdict::suits : verdict::suits_once_reloaded;
  }
  if (!values.is_uniform || !tile.fills->is_special(all.low)) return verdict::needs_general_path;
  work.set_scaling(warp, tile_scaling::only_masking(format.read(tile.view.address(0))));
  return verdict::constant;
}

template <class Warp, class Format>
GAPLESS_INLINE verdict choose_general_scaling(Warp warp, Format format, encode_workspace& work,
                                              value_range& range) {
  auto const stats = gather_tile_stats(warp, format, tile_input{work.input});
  widen_range(warp, range, stats.ordinary);
  work.set_scaling(warp, stats.scaling);
  return stats.is_constant    ? verdict::constant
         : stats.suits_cosine ? verdict::suits
                              : verdict::suits_only_lorenzo;
}

}  // namespace gapless::detail::bounded
