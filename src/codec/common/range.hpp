// The range of an array's ordinary values: the first step of encoding
// under a relative bound.
#pragma once

#include "codec/common/jobs.hpp"
#include "codec/common/tile_io.hpp"

namespace gapless::detail::common {

/// Widens `range`, in every lane, by a tile's ordinary values.
template <class Format, class Warp>
GAPLESS_INLINE void include_tile(Warp warp, tile_view const& view, fill_set const fills,
                                 value_range& range) {
  using real = typename Format::real;
  constexpr auto infinity = static_cast<real>(INFINITY);
  real low = infinity;
  real high = -infinity;
  auto const nan = static_cast<typename Format::bits>(~u64{0});
  read_quads(warp, view, nan, [&](slot, auto const& values) {
    GAPLESS_UNROLL
    for (auto const bits : values.of) {
      real const value = Format::widen(bits);
      bool const counts = !fills.is_special(value);
      low = min(low, counts ? value : infinity);
      high = max(high, counts ? value : -infinity);
    }
  });
  value_range lane_range = range;
  if (low <= high) lane_range.include(low + 0, high + 0);  // adding 0 turns -0 into +0
  range = {warp.max([&](u32) { return lane_range.low_key; }),
           warp.max([&](u32) { return lane_range.high_key; })};
}

[[nodiscard]] value_range range_on_cpu(tiled_input const& array, unsigned threads);

/// A `codec_driver::find_range`.
void find_range_on_cpu(descriptor const& desc, strided_array const& values, value_range* range,
                       codec_call const& call);

}  // namespace gapless::detail::common
