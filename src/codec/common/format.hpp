// The constants of the frame format that `lorenzo`, `cosine` and `wavelet` share.
//
// The *step* is the spacing of the quantiser's values, just under twice the error bound. A *cell*
// is one of a tile's 4096 positions, and a *quad* is four neighbouring cells along x. A tile's
// *payload* is its coded bytes. docs/format-bounded.md defines the other terms.
#pragma once

#include "simt/warp.hpp"

namespace gapless::detail::common {

/// A tile is 16 x 16 x 16, 64 x 64 or 4096 cells. At the array's edge only some of them hold
/// values.
inline constexpr u32 tile_cells = 4096;
inline constexpr u32 tile_quads = tile_cells / 4;

inline constexpr u64 max_tiles = u64{1} << 31;

/// At least this many zeros follow the last payload, so that any can be read in aligned words.
inline constexpr u32 end_margin_bytes = 4;

/// The widths in bits of a payload's fixed fields, and the order of an Exp-Golomb code.
namespace field {
inline constexpr u32 fill_index = 2;
inline constexpr u32 groups_order = 1;
inline constexpr u32 tail_shape = 2;
inline constexpr u32 top_class = 6;
inline constexpr u32 class_width = 3;
inline constexpr u32 length_width = 4;
}  // namespace field

/// A tile's step, which is the frame's less `step_reduction` 32nds of it.
template <class Real>
constexpr Real reduced_step(Real step, u32 step_reduction) {
  return step * (static_cast<Real>(32 - step_reduction) * Real{0.03125});
}

/// Transform coefficients are rounded to multiples of this many steps. It runs from 0.5 to 7.5,
/// with eight indices to an octave.
constexpr float step_multiplier(u32 step_index) {
  return static_cast<float>((8 + step_index % 8) << step_index / 8) / 16;
}

}  // namespace gapless::detail::common
