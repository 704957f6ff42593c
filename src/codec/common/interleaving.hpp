// Tiles do not span an array's thin axes, such as the last two of 1200 x 19 x 2 x 3, since they
// would be mostly empty. So that the predictor can still use them, a frame may *interleave* them
// with one of the spanned axes. That array is then cut as one of 1200 x 114 would be.
//
// The number of tiles does not change, so the host need not know what the encoder chose. The tiles
// that differ only in their thin index are a *family*. Interleaving deals a family's values out to
// its tiles anew, and at the array's edge leaves some of them empty.
#pragma once

#include "codec/common/scaling.hpp"
#include "codec/common/tile_grid.hpp"

namespace gapless::detail::common {

/// The spanned axis that the thin axes are interleaved with.
enum class interleaving : u8 { none, x, y, z };

/// The word of a frame that holds its step, and its `interleaving` in the step's spare bits.
struct step_word {
  u64 bits;

  [[nodiscard]] static GAPLESS_INLINE step_word of(double step, interleaving order) {
    return {bit_cast<u64>(step) | static_cast<u64>(order)};
  }

  [[nodiscard]] GAPLESS_INLINE double step() const {
    return bit_cast<double>(bits >> spare_step_bits << spare_step_bits);
  }
  [[nodiscard]] constexpr interleaving order() const {
    return static_cast<interleaving>(bits & low_bits(spare_step_bits));
  }
};

/// `array` holds what `kept` keeps.
[[nodiscard]] thin_axes thin_axes_of(tile_grid const& grid, strided_array const& array = {},
                                     tile_region const& kept = {});

/// The tiles that hold kept values, under any interleaving.
[[nodiscard]] tile_range tiles_touched(tile_grid const& grid, thin_axes const& thin,
                                       tile_region const& kept);

/// The same as `view_tile`. The view points to `thin`.
template <class Warp>
GAPLESS_INLINE tile_view view_tile(Warp warp, tile_grid const& grid, thin_axes const& thin,
                                   interleaving order, strided_array const& array, u32 tile,
                                   tile_region const* kept = nullptr) {
  bool const is_interleaved = order != interleaving::none;
  tile_view view = view_tile(warp, grid, array, is_interleaved ? tile / thin.indices : tile, kept,
                             is_interleaved ? thin.axes : 0);
  if (!is_interleaved) [[likely]]
    return view;

  view.thin = &thin;
  view.interleaved_axis = static_cast<u32>(order) - 1;
  view.interleaved_first = tile % thin.indices * view.box.edge();
  GAPLESS_UNROLL
  for (u32 axis = 0; axis < 3; ++axis) {
    if (axis != view.interleaved_axis) continue;
    u32 const family_size = view.box.size[axis] * thin.indices;
    u32 const before = min(view.interleaved_first, family_size);
    u32 const size = min(family_size - before, view.box.edge());
    view.values_before =
        view.values_before * thin.indices + before * (view.box.count() / view.box.size[axis]);
    view.is_empty = view.is_empty || size == 0;

    // In a dense array whose thin axes follow this one, they all make one ordinary axis.
    bool const is_whole = view.span[axis] == view.box.size[axis] && view.step[axis] == 1;
    view.box.size[axis] = size;
    if (!is_whole || thin.stride == 0 || thin.stride * thin.indices != view.stride[axis]) continue;
    view.thin = nullptr;
    view.origin += before * thin.stride;
    view.stride[axis] = thin.stride;
    view.span[axis] = size;
  }
  return view;
}

}  // namespace gapless::detail::common
