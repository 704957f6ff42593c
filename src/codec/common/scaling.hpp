// The quantiser's step: how it follows from the bound, and how far it must shrink where the dtype's
// own rounding would push values past the bound.
#pragma once

#include "codec/common/format.hpp"
#include "codec/relative_bound.hpp"
#include "codec/value_formats.hpp"

namespace gapless::detail::common {

/// With a step in this range, or 0, decoding can make no NaN. Smaller bounds keep values exact.
constexpr double largest_step(value_kind kind) {
  return kind.real_width() == 8 ? 0x1p1000 : 0x1p120;
}
constexpr double least_step(value_kind kind) {
  return kind.real_width() == 8 ? 0x1p-1000 : 0x1p-126;
}

/// The lowest bits of a step are zero, which leaves room for a field in the word that stores it.
inline constexpr u32 spare_step_bits = 2;

/// A frame's bound, as its format's `is_within` takes it, and its step. The format's `real` holds
/// both exactly.
struct frame_scale {
  double bound;
  double step;
};

/// How far a position may be off under a pointwise bound. Rounding to the dtype adds a relative
/// error of up to `rounding`, but undoes one that is under half as large.
GAPLESS_INLINE double pointwise_reach(dtype type, double bound) {
  double const rounding = with_float_format(
      type, []<class Float>(Float) { return power_of_two(-1 - Float::fraction_bits); });
  return portable_log2(max((1 + bound) / (1 + rounding), 1 + rounding / 2));
}

/// The step is a shade under twice the bound, which leaves room for rounding. Rounding to an
/// integer only helps, so there a bound of 3 is as good as one of 3.5 and allows a step of 7.
GAPLESS_INLINE frame_scale scale_for(value_kind kind, double bound) {
  if (kind.is_integer()) {
    double const reach = std::floor(min(bound, 0x1p48)) + 0.5;
    return {reach, 2 * reach};
  }
  auto const rounded_down = [&](double value) {
    u64 const dropped = low_bits(kind.real_width() == 8 ? spare_step_bits : 29);
    return bit_cast<double>(bit_cast<u64>(value) & ~dropped);
  };
  constexpr double under_root_half = 0x1.6a09e667f3bc8p-1;
  if (kind.is_complex && !kind.is_pointwise) bound *= under_root_half;
  if (bound < least_step(kind)) return {0, 0};
  double const kept = rounded_down(min(bound, largest_step(kind) / 2));
  double const reach = kind.is_pointwise ? pointwise_reach(kind.type, kept) : kept;
  return {kept, rounded_down(reach * (2 - 0x1p-7))};
}

template <class Real>
GAPLESS_INLINE Real power_of_two_under(Real value) {
  using bits = unsigned_of<sizeof(Real)>;
  return bit_cast<Real>(bit_cast<bits>(value) & bit_cast<bits>(static_cast<Real>(INFINITY)));
}

/// Where the spacing of the dtype's values is near the bound, rounding to the dtype could push half
/// of all values past the bound. This finds the step reduction that prevents it, for magnitudes up
/// to `largest` that lie up to `steps` from the origin. In a format that is not plain, the frame's
/// step has allowed for that already.
template <class Real>
GAPLESS_INLINE u32 step_reduction_for(runtime_format, frame_scale const&, Real, Real) {
  return 0;
}

template <class Format, class Real>
GAPLESS_INLINE u32 step_reduction_for(Format, frame_scale const& scale, Real largest, Real steps) {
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

}  // namespace gapless::detail::common
