// The range of an array's ordinary values: the first step of encoding under a relative bound.
#pragma once

#include "codec/common/jobs.hpp"
#include "codec/common/reductions.hpp"
#include "codec/common/tile_io.hpp"

namespace gapless::detail::common {

/// Of all of a tile's values, which is quicker and is all that most tiles need. A NaN wins.
template <class Warp, class Format>
GAPLESS_INLINE auto all_extremes(Warp warp, Format format, tile_view const& view) {
  extremes_finder<typename Format::real> finder;
  read_quads(warp, format, view, any_held_value(format, view),
             [&](slot, auto const& values) { finder.include(widened(format, values).of); });
  return finder.in_warp(warp);
}

/// Of a tile's ordinary values. Every lane gets the result.
template <class Warp, class Format, class Real = typename Format::real>
GAPLESS_INLINE extremes<Real> ordinary_extremes(Warp warp, Format format, tile_view const& view,
                                                fill_set const fills) {
  using bits = typename Format::bits;
  extremes_finder<Real> finder;
  read_quads(warp, format, view, any_held_value(format, view), [&](slot, four<bits> const& values) {
    four<Real> const reals = widened(format, values);
    finder.include(reals.of, which_of(reals, [&](Real value) { return !fills.is_special(value); }));
  });
  return finder.in_warp(warp);
}

/// Widens `range`, in every lane, by the ordinary values of the array's tile number `tile`.
template <class Warp>
GAPLESS_INLINE void include_tile(Warp warp, tiled_input const& array, u32 tile,
                                 value_range& range) {
  tile_view const view = view_tile(warp, array.grid, array.input, tile);
  with_format(array.kind, [&](auto format) {
    auto const found = ordinary_extremes(warp, format, view, array.fills);
    if (!found.is_empty()) range.include(found.low, found.high);
  });
}

[[nodiscard]] value_range range_on_cpu(tiled_input const& array, unsigned threads);

/// A `codec_driver::find_range`.
void find_range_on_cpu(descriptor const& desc, strided_array const& values, value_range* range,
                       codec_call const& call);

}  // namespace gapless::detail::common
