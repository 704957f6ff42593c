// The bounded encoders' rules of thumb. None is part of the format.
#pragma once

#include "codec/common/tuning.hpp"

namespace gapless::detail::bounded::tuning {

using namespace common::tuning;

// -- Choices that change a frame. They were fitted to simulated and measured fields. -------------

/// Whether a tile whose cosine payload has so many bytes should try Lorenzo too. A single
/// sample moves the estimate by about 20 bytes.
constexpr bool is_worth_trying(u32 estimate, u32 bytes) {
  return estimate + estimate / 8 + 32 < bytes;
}

/// A masked line starts from the origin, so a tile with a mask gets one if it is this far from 0.
inline constexpr float least_origin_steps = 4;

/// A small sample flatters some of the many choices of axes. So a choice that skips a faster axis
/// must win by this much.
constexpr u32 handicap(u32 axes, u32 cost) { return (axes & (axes + 1)) == 0 ? 0 : cost / 16; }

/// Whether a Lorenzo tile tries both shapes of group. Where a whole cube is predicted along z, its
/// planes are alike.
constexpr bool weighs_group_shapes(u32 dimensions, u32 axes, bool has_mask) {
  return dimensions == 2 || has_mask || axes < 4;
}

/// How many values of an array decide whether its thin axes are interleaved.
inline constexpr u32 interleaving_samples = 256;

/// About what a tile costs beyond its residuals.
inline constexpr float tile_overhead_bits = 160;

/// The sample flatters interleaving, which also takes an axis away from the DCT. So interleaving
/// must get under this, where an array takes `bits` for each value without it.
constexpr float interleaving_must_beat(float bits) { return 0.875F * bits - 0.03F; }

}  // namespace gapless::detail::bounded::tuning
