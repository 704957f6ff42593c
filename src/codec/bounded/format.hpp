// The body of a `lorenzo` or `cosine` frame with an error bound (docs/format-bounded.md). It is a
// paged body (common/pages.hpp), whose preface is two doubles: the bound, and the
// quantiser's step, whose word also says how the thin axes are interleaved
// (common/interleaving.hpp).
//
// The two codecs share this body and one decoder. They differ in what the encoder tries.
#pragma once

#include "codec/common/pages.hpp"

namespace gapless::detail::bounded {

using namespace common;

constexpr u64 step_at(paged_layout const& layout) { return layout.preface_at() + 8; }

/// The widths in bits of the fields that start a payload, and the order of an Exp-Golomb code.
namespace field {
inline constexpr u32 step_reduction = 5;
inline constexpr u32 low_bits = 5;
constexpr u32 axes(u32 dimensions) { return dimensions == 3 ? 3 : 2; }
inline constexpr u32 lorenzo_order = 2;  ///< In place of the axes, in version 1 of the frame.
inline constexpr u32 step_index = 5;
inline constexpr u32 dc_order = 2;
}  // namespace field

/// What a correction adds to the output of the inverse transform: one step.
constexpr float correction_magnitude(u32 step_index) { return 1 / step_multiplier(step_index); }

/// The same in a Lorenzo tile.
inline constexpr float lorenzo_correction = 0.5F;

}  // namespace gapless::detail::bounded
