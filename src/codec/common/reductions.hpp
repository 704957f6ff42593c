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

/// The median position of the samples in the lanes of `valid`, as a value of the dtype.
template <class Warp, class Format, class Lanes>
GAPLESS_INLINE u64 median_of(Warp warp, Format format, Lanes const& samples, u32 valid) {
  using bits = typename Format::bits;
  typename Warp::template lanes<typename Format::real> positions{};
  warp.each_nosync([&](u32 lane) {
    if ((valid >> lane & 1) == 0) return;
    positions[lane] =
        format.rounded(format.position_of(format.widen(static_cast<bits>(samples[lane]))));
  });
  typename Format::real median = 0;
  u32 best_smaller = 0;
  GAPLESS_NO_UNROLL
  for (u32 rest = valid; rest != 0; rest &= rest - 1) {
    auto const position = warp.broadcast(positions, countr_zero(rest));
    u32 const smaller =
        popcount(valid & warp.ballot([&](u32 lane) { return positions[lane] < position; }));
    if (smaller < best_smaller || 2 * smaller > popcount(valid)) continue;
    best_smaller = smaller;
    median = position;
  }
  return format.narrow(median + 0);  // which turns -0 into +0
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
  bool is_uniform = false;  ///< All have the same bits.

  [[nodiscard]] GAPLESS_INLINE bool is_empty() const { return low > high; }
  [[nodiscard]] GAPLESS_INLINE Real largest() const { return max(-low, high); }
};

/// Finds `extremes` in integer arithmetic, which is the same on every device, and in which a NaN
/// wins. A CPU keeps four of each bound, which it updates as one vector.
template <class Real>
class extremes_finder {
 public:
  /// Takes the values whose bits are set in `counted`.
  GAPLESS_INLINE void include(Real const (&values)[4], u32 counted = 15) {
#ifdef __CUDACC__
    GAPLESS_UNROLL
    for (u32 i = 0; i < 4; ++i) {
      if ((counted >> i & 1) == 0) continue;
      auto const word = bit_cast<bits>(values[i]);
      least_[0] = min(least_[0], word);
      most_[0] = max(most_[0], word);
      most_signed_[0] = max(most_signed_[0], static_cast<signed_bits>(word));
    }
#else
    words const given{bit_cast<bits>(values[0]), bit_cast<bits>(values[1]),
                      bit_cast<bits>(values[2]), bit_cast<bits>(values[3])};
    auto const ignored = reinterpret_cast<words>((words{1, 2, 4, 8} & counted) == 0);
    words const or_ones = given | ignored;
    words const or_zeros = given & ~ignored;
    auto const with_sign = reinterpret_cast<signed_words>(or_zeros);
    least_ = or_ones < least_ ? or_ones : least_;
    most_ = or_zeros > most_ ? or_zeros : most_;
    most_signed_ = with_sign > most_signed_ ? with_sign : most_signed_;
#endif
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
            bit_cast<Real>(least < sign ? most_signed : least) + 0, least == most};
  }

 private:
  using bits = unsigned_of<sizeof(Real)>;
  using signed_bits = std::make_signed_t<bits>;
#ifdef __CUDACC__
  using words = bits[4];
  using signed_words = signed_bits[4];
#else
  using words [[gnu::vector_size(4 * sizeof(Real))]] = bits;
  using signed_words [[gnu::vector_size(4 * sizeof(Real))]] = signed_bits;
#endif
  static constexpr bits sign = bits{1} << (8 * sizeof(Real) - 1);

  template <class Words>
  static GAPLESS_INLINE auto largest_of(Words const& four) {
    return max(max(four[0], four[1]), max(four[2], four[3]));
  }

  words least_ = {~bits{0}, ~bits{0}, ~bits{0}, ~bits{0}};
  words most_ = {};
  signed_words most_signed_ = {};  // It is used only if some value is not negative.
};

/// The larger of the two, or `least` if `value` is a NaN. It is one instruction on either back end.
template <class Real>
GAPLESS_INLINE Real at_least(Real value, Real least) {
#ifdef __CUDACC__
  return std::fmax(value, least);
#else
  return value > least ? value : least;
#endif
}

/// The largest magnitude among some reals, leaving out NaNs. It keeps four maxima, so that a CPU
/// can update them as one vector.
template <class Real>
struct max_magnitude {
  Real largest[4] = {};

  GAPLESS_INLINE void include(u32 i, Real value) {
    largest[i] = at_least(std::fabs(value), largest[i]);
  }

  template <class Warp>
  [[nodiscard]] GAPLESS_INLINE Real in_warp(Warp warp) const {
    return largest_in_warp(warp, max(max(largest[0], largest[1]), max(largest[2], largest[3])));
  }
};

}  // namespace gapless::detail::common
