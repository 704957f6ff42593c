// An array's fill values, in a form that a kernel can take.
#pragma once

#include <span>
#include <vector>

#include "codec/value_formats.hpp"

namespace gapless::detail {

/// The finite fill values, rounded to the dtype and in rising order. A value is *special* if it is
/// not finite or is equal to one of them, so -0 is special where 0 is a fill value. All other
/// values are *ordinary*.
struct fill_set {
  /// The bits of each in its format's `real` type. The unused ones are NaNs, which equal nothing.
  u64 reals[max_fill_values] = {~u64{0}, ~u64{0}, ~u64{0}, ~u64{0}};

  /// In the same form, the next value up from each that is not a fill value (common/limits.hpp).
  u64 asides[max_fill_values] = {};

  /// Each in the dtype itself. The unused ones are the dtype's usual NaN, which is quiet and has no
  /// sign or payload, or 0 among integers.
  u64 bits[max_fill_values] = {};

  /// Throws if one of the options' fill values does not fit in the dtype.
  [[nodiscard]] static fill_set of(options const& opts, value_kind kind);

  [[nodiscard]] constexpr bool is_empty() const { return reals[0] == ~u64{0}; }

  template <class Real>
  [[nodiscard]] GAPLESS_INLINE Real at(u32 index) const {
    return bit_cast<Real>(static_cast<unsigned_of<sizeof(Real)>>(reals[index]));
  }

  template <class Real>
  [[nodiscard]] GAPLESS_INLINE bool has_any_between(Real low, Real high) const {
    bool found = false;
    GAPLESS_UNROLL
    for (u32 i = 0; i < max_fill_values; ++i) {
      Real const fill = at<Real>(i);
      found |= (low <= fill) & (fill <= high);
    }
    return found;
  }

  template <class Real>
  [[nodiscard]] GAPLESS_INLINE bool holds(Real value) const {
    bool found = false;
    GAPLESS_UNROLL
    for (u32 i = 0; i < max_fill_values; ++i) found |= value == at<Real>(i);
    return found;
  }

  /// Any value that is not a fill value stays as it is.
  template <class Real>
  [[nodiscard]] GAPLESS_INLINE Real moved_aside(Real value) const {
    Real moved = value;
    GAPLESS_UNROLL
    for (u32 i = 0; i < max_fill_values; ++i) {
      auto const aside = bit_cast<Real>(static_cast<unsigned_of<sizeof(Real)>>(asides[i]));
      moved = value == at<Real>(i) ? aside : moved;
    }
    return moved;
  }

  template <class Real>
  [[nodiscard]] GAPLESS_INLINE bool is_special(Real value) const {
    return !is_finite(value) || holds(value);
  }
};

/// The fill values that the options give, in their order.
[[nodiscard]] std::vector<double> fill_values_of(options const& opts);

/// Replaces the options' fill values. Throws if there are too many.
void set_fill_values(options& opts, std::span<double const> values);

}  // namespace gapless::detail
