// The last step of decoding a value under a bound. The value is clamped to the range of the
// original's ordinary values, which can only bring it nearer to its original. If it then equals a
// fill value it is *moved aside*, to the next value up, so that it is not taken for missing data.
#pragma once

#include "codec/fill_values.hpp"
#include "simt/unaligned.hpp"

namespace gapless::detail::common {

/// A range as a frame stores it. Version 1 has none, and neither has an array without ordinary
/// values.
struct value_limits {
  double low = -HUGE_VAL;
  double high = HUGE_VAL;

  [[nodiscard]] static GAPLESS_INLINE value_limits of(value_range const& range) {
    return range.is_empty() ? value_limits{} : value_limits{range.low(), range.high()};
  }

  [[nodiscard]] static GAPLESS_INLINE value_limits at(u8 const* stored) {
    return {bit_cast<double>(load_u64(stored)), bit_cast<double>(load_u64(stored + 8))};
  }

  [[nodiscard]] GAPLESS_INLINE bool is_valid() const { return low <= high; }
};

/// The next value up that is not a fill value. The one after 0 is not subnormal, since code that
/// flushes subnormals would still take that for 0.
template <class Format>
GAPLESS_INLINE typename Format::bits moved_aside(typename Format::bits value,
                                                 fill_set const& fills) {
  using real = typename Format::real;
  using bits = typename Format::bits;
  constexpr double least_normal = sizeof(real) == 8 ? 0x1p-1022 : 0x1p-126;
  constexpr auto after_zero = static_cast<real>(max(least_normal, Format::least_spacing));
  while (fills.holds(Format::widen(value))) {
    real const wide = Format::widen(value);
    value = wide == 0 ? Format::narrow(after_zero) : static_cast<bits>(value + (wide > 0 ? 1 : -1));
  }
  return value;
}

template <class Format>
class limiter {
 public:
  using real = typename Format::real;
  using bits = typename Format::bits;

  /// `fills` is null if no value is to be moved aside.
  GAPLESS_INLINE limiter(value_limits const& limits, fill_set const* fills)
      : low_{static_cast<real>(limits.low) + 0},  // which turns -0 into +0
        high_{static_cast<real>(limits.high) + 0},
        fills_{fills != nullptr && fills->has_any_between(low_, high_) ? fills : nullptr} {}

  [[nodiscard]] GAPLESS_INLINE bool moves_aside() const { return fills_ != nullptr; }

  /// All that there is to do unless it `moves_aside`.
  [[nodiscard]] GAPLESS_INLINE bits clamped(real value) const {
    return Format::narrow(clamp(value, low_, high_));
  }

  [[nodiscard]] GAPLESS_INLINE bits operator()(real value) const {
    bits const within = clamped(value);
    if (!moves_aside() || !fills_->holds(Format::widen(within))) return within;
    return clamped(Format::widen(moved_aside<Format>(within, *fills_)));
  }

 private:
  real low_;
  real high_;
  fill_set const* fills_;
};

}  // namespace gapless::detail::common
