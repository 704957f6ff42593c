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

template <class Format>
class limiter {
 public:
  using real = typename Format::real;
  using bits = typename Format::bits;

  /// Neither limit is -0. `fills` is null if no value is to be moved aside.
  GAPLESS_INLINE limiter(Format format, real low, real high, fill_set const* fills)
      : format_{format}, low_{low}, high_{high}, fills_{fills} {}

  GAPLESS_INLINE limiter(Format format, value_limits const& limits, fill_set const* fills)
      : limiter{format, static_cast<real>(limits.low) + 0, static_cast<real>(limits.high) + 0,
                fills} {
    if (fills != nullptr && !fills->has_any_between(low_, high_)) fills_ = nullptr;
  }

  [[nodiscard]] GAPLESS_INLINE bool moves_aside() const { return fills_ != nullptr; }

  /// All that there is to do unless it `moves_aside`.
  [[nodiscard]] GAPLESS_INLINE bits clamped(real value) const {
    return format_.narrow(clamp(value, low_, high_));
  }

  [[nodiscard]] GAPLESS_INLINE bits operator()(real value) const {
    bits const within = clamped(value);
    if (!moves_aside() || !fills_->holds(format_.widen(within))) return within;
    return clamped(fills_->moved_aside(format_.widen(within)));
  }

 private:
  Format format_;
  real low_;
  real high_;
  fill_set const* fills_;
};

}  // namespace gapless::detail::common
