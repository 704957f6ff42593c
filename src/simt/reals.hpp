// Floating point that gives the same bits on the CPU and on every GPU.
//
// Each operation is one IEEE operation, rounded to nearest, with subnormals. The build forbids the
// compilers to fuse or reorder them, whatever a parent project asks for, so a fused multiply-add
// is spelled `fma`. On the CPU such code runs inside `with_exact_floats` (core/cpu_floats.hpp).
#pragma once

#include <cmath>

#include "gapless/array.hpp"
#include "simt/atomic_word.hpp"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#ifdef __FAST_MATH__
#error "gapless keeps its error bounds only without fast math; build it with its own CMake files"
#endif

namespace gapless::detail {

template <class To, class From>
GAPLESS_INLINE To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

template <class Real>
GAPLESS_INLINE Real fma(Real a, Real b, Real c) {
  return std::fma(a, b, c);
}

template <class Real>
GAPLESS_INLINE bool is_finite(Real value) {
  return std::fabs(value) < static_cast<Real>(INFINITY);
}

/// Neither limit may be -0 or a NaN.
template <class Real>
GAPLESS_INLINE Real clamp(Real value, Real low, Real high) {
#ifdef __CUDACC__
  return std::fmin(std::fmax(value, low), high);  // in which -0 is less than +0
#else
  value = value > low ? value : low;
  return high < value ? high : value;
#endif
}

/// The nearest integer, ties to even, for a value under 2^22. Faster than `rint` on a GPU.
GAPLESS_INLINE float nearest_integer(float value) { return (value + 0x1.8p23F) - 0x1.8p23F; }

/// The same for the exact product of two values.
GAPLESS_INLINE float nearest_integer(float a, float b) { return fma(a, b, 0x1.8p23F) - 0x1.8p23F; }
GAPLESS_INLINE double nearest_integer(double a, double b) { return fma(a, b, 0x1.8p52) - 0x1.8p52; }

/// A floating-point dtype: its storage type `bits`, the `real` type in which it is computed, and
/// the conversions between them. `narrow` rounds to nearest, and must not be given a NaN.
template <dtype Type>
struct float_format;

template <>
struct float_format<dtype::float64> {
  using bits = u64;
  using real = double;
  static constexpr int fraction_bits = 52;
  static constexpr double least_spacing = 0x1p-1074;
  static constexpr real largest = 0x1.fffffffffffffp1023;
  static GAPLESS_INLINE real widen(bits value) { return bit_cast<real>(value); }
  static GAPLESS_INLINE bits narrow(real value) { return bit_cast<bits>(value); }
};

template <>
struct float_format<dtype::float32> {
  using bits = u32;
  using real = float;
  static constexpr int fraction_bits = 23;
  static constexpr double least_spacing = 0x1p-149;
  static constexpr real largest = 0x1.fffffep127F;
  static GAPLESS_INLINE real widen(bits value) { return bit_cast<real>(value); }
  static GAPLESS_INLINE bits narrow(real value) { return bit_cast<bits>(value); }
};

template <>
struct float_format<dtype::bfloat16> {
  using bits = u16;
  using real = float;
  static constexpr int fraction_bits = 7;
  static constexpr double least_spacing = 0x1p-133;
  static constexpr real largest = 0x1.fep127F;
  static GAPLESS_INLINE real widen(bits value) { return bit_cast<real>(u32{value} << 16); }

  static GAPLESS_INLINE bits narrow(real value) {
    auto const wide = bit_cast<u32>(value);
    return static_cast<bits>((wide + 0x7FFF + (wide >> 16 & 1)) >> 16);
  }
};

template <>
struct float_format<dtype::float16> {
  using bits = u16;
  using real = float;
  static constexpr int fraction_bits = 10;
  static constexpr double least_spacing = 0x1p-24;
  static constexpr real largest = 65504;

#ifdef __CUDACC__
  static GAPLESS_INLINE real widen(bits value) { return __half2float(__ushort_as_half(value)); }
  static GAPLESS_INLINE bits narrow(real value) { return __half_as_ushort(__float2half_rn(value)); }
#else
  static GAPLESS_INLINE real widen(bits value) {
    u32 const magnitude = value & 0x7FFFU;
    real wide = bit_cast<real>((magnitude << 13) + (magnitude >= 0x7C00 ? 224U << 23 : 112U << 23));
    if (magnitude < 0x400) wide = static_cast<real>(magnitude) * 0x1p-24F;
    return value == magnitude ? wide : -wide;
  }

  static GAPLESS_INLINE bits narrow(real value) {
    real const magnitude = std::fabs(value);
    auto const wide = bit_cast<u32>(magnitude);
    u32 result = min((wide - (112U << 23) + 0xFFF + (wide >> 13 & 1)) >> 13, 0x7C00);
    if (magnitude < 0x1p-14F) result = static_cast<u32>(nearest_integer(magnitude * 0x1p24F));
    return static_cast<bits>(result | (bit_cast<u32>(value) >> 16 & 0x8000));
  }
#endif
};

/// `Format::narrow` for a value that may be a NaN.
template <class Format>
GAPLESS_INLINE typename Format::bits narrow_any(typename Format::real value) {
  constexpr auto quiet_nan =
      static_cast<typename Format::bits>(~u64{0} >> (65 - 8 * sizeof(typename Format::bits)));
  return std::isnan(value) ? quiet_nan : Format::narrow(value);
}

constexpr bool has_float_format(dtype type) {
  return type >= dtype::float16 && type <= dtype::float64;
}

/// Calls `body` with the float_format of `type`, which must have one.
template <class Body>
GAPLESS_INLINE auto with_float_format(dtype type, Body const& body) {
  switch (type) {
    case dtype::float32: return body(float_format<dtype::float32>{});
    case dtype::float64: return body(float_format<dtype::float64>{});
    case dtype::float16: return body(float_format<dtype::float16>{});
    default: return body(float_format<dtype::bfloat16>{});
  }
}

/// The minimum and maximum of some doubles, as order-preserving integer keys, like those of a radix
/// sort. The minimum's key is inverted, so both words start at 0 and only grow. Ranges can
/// therefore be merged with atomicMax, in any order.
struct value_range {
  u64 low_key = 0;
  u64 high_key = 0;

  GAPLESS_INLINE void include(double low, double high) {
    low_key = max(low_key, ~key_of(low));
    high_key = max(high_key, key_of(high));
  }

  /// The same, where other threads may be doing so too.
  GAPLESS_INLINE void include_atomically(double low, double high) {
    atomic_word::store_max(low_key, ~key_of(low));
    atomic_word::store_max(high_key, key_of(high));
  }

  [[nodiscard]] constexpr bool is_empty() const { return high_key == 0; }
  [[nodiscard]] GAPLESS_INLINE double low() const { return value_of(~low_key); }
  [[nodiscard]] GAPLESS_INLINE double high() const { return value_of(high_key); }

 private:
  static constexpr u64 sign = u64{1} << 63;

  static GAPLESS_INLINE u64 key_of(double value) {
    auto const bits = bit_cast<u64>(value);
    return bits >= sign ? ~bits : bits | sign;
  }
  static GAPLESS_INLINE double value_of(u64 key) {
    return bit_cast<double>(key >= sign ? key ^ sign : ~key);
  }
};

}  // namespace gapless::detail
