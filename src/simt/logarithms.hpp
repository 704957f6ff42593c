// The base-2 logarithm and its inverse, with the same bits on the CPU and on every GPU, which the
// math libraries do not promise. Each is accurate to a few units in the last place. Neither
// uses a fused multiply-add, which would be a call on a CPU.
#pragma once

#include "simt/reals.hpp"

namespace gapless::detail {

/// 2^exponent, for an exponent from -1022 to 1023.
GAPLESS_INLINE double power_of_two(i32 exponent) {
  return bit_cast<double>(static_cast<u64>(exponent + 1023) << 52);
}

/// The logarithm of the magnitude, or a NaN if that is 0 or is not finite. It sums the series
/// ln(m) = 2 (s + s^3 / 3 + s^5 / 5 + ...), where s = (m - 1) / (m + 1) and m is near 1.
GAPLESS_NEVER_INLINE double portable_log2(double value) {
  constexpr u64 bits_of_root_half = 0x3FE6A09E667F3BCD;
  constexpr double two_over_ln2 = 0x1.71547652b82fep1;
  if (value == 0 || !is_finite(value)) return NAN;
  bool const is_subnormal = std::fabs(value) < 0x1p-1022;
  auto const bits = bit_cast<u64>(std::fabs(value) * (is_subnormal ? 0x1p64 : 1));
  i64 const exponent = static_cast<i64>(bits - bits_of_root_half) >> 52;
  auto const m = bit_cast<double>(bits - (static_cast<u64>(exponent) << 52));
  double const s = (m - 1) / (m + 1);
  double sum = 1.0 / 17;
  GAPLESS_UNROLL
  for (i32 power = 15; power > 0; power -= 2) sum = sum * (s * s) + 1.0 / power;
  return sum * s * two_over_ln2 + static_cast<double>(exponent - (is_subnormal ? 64 : 0));
}

/// 2^power, by a Taylor series. The order of its operations is part of the frame's format
/// (docs/format-values.md).
GAPLESS_NEVER_INLINE double portable_exp2(double power) {
  constexpr double ln2 = 0x1.62e42fefa39efp-1;
  constexpr double factorials[] = {1,    1,     2,      6,       24,       120,      720,
                                   5040, 40320, 362880, 3628800, 39916800, 479001600};
  power = clamp(power, -1100.0, 1100.0);
  double const whole = (power + 0x1.8p52) - 0x1.8p52;
  double const t = (power - whole) * ln2;
  double sum = 1 / factorials[12];
  GAPLESS_UNROLL
  for (i32 k = 11; k >= 0; --k) sum = sum * t + 1 / factorials[k];
  auto const exponent = static_cast<i32>(whole);
  return sum * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2);
}

}  // namespace gapless::detail
