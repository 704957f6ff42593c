// The quantiser's step: how it follows from the bound, and how far it must shrink where the dtype's
// own rounding would push values past the bound.
#pragma once

#include "codec/common/format.hpp"
#include "codec/relative_bound.hpp"

namespace gapless::detail::common {

constexpr u32 width_of(dtype type) {
  return type == dtype::float32 ? 4 : type == dtype::float64 ? 8 : 2;
}

/// With a step in this range, or 0, decoding can make no NaN. Smaller bounds keep values exact.
constexpr double largest_step(dtype type) { return type == dtype::float64 ? 0x1p1000 : 0x1p120; }
constexpr double least_step(dtype type) { return type == dtype::float64 ? 0x1p-1000 : 0x1p-126; }

/// A frame's bound and step. The dtype's `real` holds both exactly.
struct frame_scale {
  double bound;
  double step;
};

/// The step is a shade under twice the bound, which leaves room for rounding.
GAPLESS_INLINE frame_scale scale_for(dtype type, double bound) {
  auto const rounded_down = [&](double value) {
    constexpr u64 beyond_a_float = (u64{1} << 29) - 1;
    return type == dtype::float64 ? value
                                  : bit_cast<double>(bit_cast<u64>(value) & ~beyond_a_float);
  };
  if (bound < least_step(type)) return {0, 0};
  double const kept = rounded_down(min(bound, largest_step(type) / 2));
  return {kept, rounded_down(kept * (2 - 0x1p-7))};
}

template <class Real>
GAPLESS_INLINE Real power_of_two_under(Real value) {
  using bits = unsigned_of<sizeof(Real)>;
  return bit_cast<Real>(bit_cast<bits>(value) & bit_cast<bits>(static_cast<Real>(INFINITY)));
}

/// Where the spacing of the dtype's values is near the bound, rounding to the dtype could push half
/// of all values past the bound. This finds the step reduction that prevents it, for magnitudes up
/// to `largest` that lie up to `steps` from the origin.
template <class Format, class Real>
GAPLESS_INLINE u32 step_reduction_for(frame_scale const& scale, Real largest, Real steps) {
  auto const bound = static_cast<Real>(scale.bound);
  auto const step = static_cast<Real>(scale.step);
  constexpr auto least = static_cast<Real>(Format::least_spacing);
  constexpr Real precision = Real{1} / static_cast<Real>(u64{1} << Format::fraction_bits);
  Real spacing = min(max(power_of_two_under(largest + bound) * precision, least),
                     2 * power_of_two_under(bound));
  Real reach = bound;
  while (256 * spacing > bound && spacing >= least) {
    reach = min(reach, (std::ceil(bound / spacing) - Real{0.5}) * spacing);
    spacing /= 2;
  }
  Real const allowed =
      2 * reach / step - steps * (sizeof(Real) == 8 ? Real{0x1p-50} : Real{0x1p-21});
  return static_cast<u32>(min(max(std::ceil(32 - 32 * allowed + Real{0x1p-6}), 0), 24));
}

/// Whether two values differ by less than `bound` in exact arithmetic. Rounding is monotonic, so a
/// rounded difference under the bound proves that.
template <class Format>
GAPLESS_INLINE bool is_within(typename Format::bits value, typename Format::bits reconstructed,
                              typename Format::real bound) {
  return std::fabs(Format::widen(value) - Format::widen(reconstructed)) < bound;
}

}  // namespace gapless::detail::common
