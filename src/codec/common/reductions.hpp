// Reductions over the floating-point values that a warp's lanes hold. Every lane gets the result.
#pragma once

#include "simt/reals.hpp"
#include "simt/warp.hpp"

namespace gapless::detail::common {

/// `magnitude` is not negative, so its bits are ordered as its value is.
template <class Warp, class Real>
GAPLESS_INLINE Real largest_in_warp(Warp warp, Real magnitude) {
  return bit_cast<Real>(
      warp.max([&](u32) { return bit_cast<unsigned_of<sizeof(Real)>>(magnitude); }));
}

/// The bits of the median of the samples in the lanes of `valid`.
template <class Format, class Warp, class Lanes>
GAPLESS_INLINE u64 median_of(Warp warp, Lanes const& samples, u32 valid) {
  u64 median = 0;
  u32 best_smaller = 0;
  GAPLESS_NO_UNROLL
  for (u32 rest = valid; rest != 0; rest &= rest - 1) {
    auto const bits =
        static_cast<typename Format::bits>(warp.broadcast(samples, countr_zero(rest)));
    u32 const smaller = popcount(valid & warp.ballot([&](u32 lane) {
      return Format::widen(static_cast<typename Format::bits>(samples[lane])) < Format::widen(bits);
    }));
    if (smaller < best_smaller || 2 * smaller > popcount(valid)) continue;
    best_smaller = smaller;
    median = Format::widen(bits) == 0 ? 0 : bits;
  }
  return median;
}

/// The most common of the samples in the lanes of `valid`, or the first of several such.
template <class Warp, class Lanes>
GAPLESS_INLINE u64 mode_of(Warp warp, Lanes const& samples, u32 valid) {
  u64 mode = 0;
  u32 most = 0;
  GAPLESS_NO_UNROLL
  for (u32 rest = valid; popcount(rest) > most;) {
    u64 const sample = warp.broadcast(samples, countr_zero(rest));
    u32 const same = rest & warp.ballot([&](u32 lane) { return samples[lane] == sample; });
    rest ^= same;
    if (popcount(same) <= most) continue;
    most = popcount(same);
    mode = sample;
  }
  return mode;
}

/// The least and the greatest of some values. If there are none, `low` is above `high`.
template <class Real>
struct extremes {
  Real low;
  Real high;

  [[nodiscard]] GAPLESS_INLINE bool is_empty() const { return low > high; }
  [[nodiscard]] GAPLESS_INLINE Real largest() const { return max(-low, high); }
};

/// Finds `extremes` in integer arithmetic, which is the same on every device, and in which a NaN
/// wins. A CPU keeps four of each bound, which it updates as one vector.
template <class Real>
class extremes_finder {
 public:
  GAPLESS_INLINE void include(u32 i, Real value) {
    auto const word = bit_cast<bits>(value);
    i %= ways;
    least_[i] = min(least_[i], word);
    most_[i] = max(most_[i], word);
    most_signed_[i] = max(most_signed_[i], static_cast<signed_bits>(word));
  }

  /// Neither is -0.
  template <class Warp>
  [[nodiscard]] GAPLESS_INLINE extremes<Real> in_warp(Warp warp) const {
    bits const least =
        warp.min([&](u32) { return min(min(least_[0], least_[1]), min(least_[2], least_[3])); });
    bits const most = warp.max([&](u32) { return largest_of(most_); });
    bits const most_signed =
        sign ^ warp.max([&](u32) { return sign ^ static_cast<bits>(largest_of(most_signed_)); });
    if (least > most) return {INFINITY, -INFINITY};
    return {bit_cast<Real>(most >= sign ? most : least) + 0,
            bit_cast<Real>(least < sign ? most_signed : least) + 0};
  }

 private:
  using bits = unsigned_of<sizeof(Real)>;
  using signed_bits = std::make_signed_t<bits>;
#ifdef __CUDACC__
  static constexpr u32 ways = 1;
#else
  static constexpr u32 ways = 4;
#endif
  static constexpr bits sign = bits{1} << (8 * sizeof(Real) - 1);

  template <class T>
  static GAPLESS_INLINE T largest_of(T const (&words)[4]) {
    return max(max(words[0], words[1]), max(words[2], words[3]));
  }

  bits least_[4] = {~bits{0}, ~bits{0}, ~bits{0}, ~bits{0}};
  bits most_[4] = {};
  signed_bits most_signed_[4] = {};  // It is used only if some value is not negative.
};

/// The largest magnitude among some reals, or a NaN if there is one. It keeps four maxima, so that
/// a CPU can update them as one vector.
template <class Real>
struct max_magnitude {
  using bits = unsigned_of<sizeof(Real)>;
  bits largest[4] = {};

  GAPLESS_INLINE void include(u32 i, Real value) {
    largest[i] = max(largest[i], bit_cast<bits>(std::fabs(value)));
  }

  template <class Warp>
  [[nodiscard]] GAPLESS_INLINE Real in_warp(Warp warp) const {
    bits const lane_max = max(max(largest[0], largest[1]), max(largest[2], largest[3]));
    return bit_cast<Real>(warp.max([&](u32) { return lane_max; }));
  }
};

}  // namespace gapless::detail::common
