// How a bounded codec reads, compares and writes a frame's values (docs/format-values.md).
//
// A codec quantises a value's *position*. That is the value itself, except under a pointwise bound.
// There it is the base-2 logarithm of the value's magnitude, so an absolute error in the position
// is a relative error in the value. The signs are then stored apart, and a zero has no position.
//
// A *format* is the argument through which a codec does all this. Floats under an absolute or a
// relative bound have a `plain_format` for each dtype, which compiles to a few instructions.
// Everything else shares the slower `runtime_format`, so that a kernel has one more copy of its
// code for them and not twelve.
#pragma once

#include <type_traits>

#include "gapless/descriptor.hpp"
#include "simt/logarithms.hpp"

namespace gapless::detail {

constexpr bool is_signed_integer(dtype type) {
  return type == dtype::int8 || type == dtype::int16 || type == dtype::int32 ||
         type == dtype::int64;
}

/// What a descriptor says of its values.
struct value_kind {
  dtype type = dtype::float32;  ///< Of a value, or of each of its two parts if it is complex.
  u8 width = 4;                 ///< The size of that in bytes.
  bool is_complex = false;
  bool is_pointwise = false;

  /// Throws unless `type` is an integer, or a real or complex float of 16 bits or more. `user` is
  /// what needs that.
  [[nodiscard]] static value_kind of(options const& opts, dtype type,
                                     char const* user = "an error bound");

  [[nodiscard]] constexpr bool is_integer() const { return !has_float_format(type); }
  [[nodiscard]] constexpr bool is_plain() const { return !is_integer() && !is_pointwise; }

  /// The size of its format's `real`.
  [[nodiscard]] constexpr u32 real_width() const { return is_plain() && width < 8 ? 4 : 8; }
};

/// Calls `body` with an unsigned integer of `width` bytes.
template <class Body>
GAPLESS_INLINE auto with_bits(u32 width, Body const& body) {
  return width == 4   ? body(u32{})
         : width == 8 ? body(u64{})
         : width == 2 ? body(u16{})
                      : body(u8{});
}

/// The part of a format that moves values.
template <class Bits>
struct fixed_width {
  using bits = Bits;

  static constexpr bool has_fixed_width = true;
  static constexpr u32 width() { return sizeof(Bits); }
  static GAPLESS_INLINE Bits read(u8 const* address) { return load<Bits>(address); }
  static GAPLESS_INLINE void write(u8* address, Bits value) { store(address, value); }
};

template <dtype Type>
struct plain_format : float_format<Type>, fixed_width<typename float_format<Type>::bits> {
  using bits = typename float_format<Type>::bits;
  using real = typename float_format<Type>::real;

  static constexpr bool is_plain = true;
  static constexpr bool is_pointwise() { return false; }

  /// The nearest value of the dtype.
  static GAPLESS_INLINE real rounded(real value) {
    return float_format<Type>::widen(float_format<Type>::narrow(value));
  }

  static GAPLESS_INLINE real position_of(real value) { return value; }

  /// The inverse of `position_of`. It takes from `sign` the sign that a position may lack.
  static GAPLESS_INLINE real value_at(real position, real /*sign*/) { return position; }

  /// The value whose position is `distance` further on.
  static GAPLESS_INLINE real moved_by(real value, real distance) { return value + distance; }

  /// Whether the first value has the greater position.
  static GAPLESS_INLINE bool is_above(real a, real b) { return a > b; }

  /// Whether two values differ by less than `bound` in exact arithmetic. Rounding is monotonic, so
  /// a rounded difference under the bound proves that.
  static GAPLESS_INLINE bool is_within(real value, real decoded, real bound) {
    return std::fabs(value - decoded) < bound;
  }
};

/// Its members mean the same as those of `plain_format`. It holds a value in the low bytes of a
/// u64.
class runtime_format {
 public:
  using bits = u64;
  using real = double;

  static constexpr bool is_plain = false;
  static constexpr bool has_fixed_width = false;

  /// A double does not hold every integer from here on. Such an integer is widened to a NaN, and so
  /// is kept exactly.
  static constexpr double integer_limit = 0x1p53;

  GAPLESS_INLINE explicit runtime_format(value_kind kind) : kind_{kind} {}

  [[nodiscard]] GAPLESS_INLINE u32 width() const { return kind_.width; }
  [[nodiscard]] GAPLESS_INLINE bool is_pointwise() const { return kind_.is_pointwise; }

  [[nodiscard]] GAPLESS_INLINE u64 read(u8 const* address) const {
    return with_bits(width(), [&]<class Bits>(Bits) -> u64 { return load<Bits>(address); });
  }

  GAPLESS_INLINE void write(u8* address, u64 value) const {
    with_bits(width(), [&]<class Bits>(Bits) { store(address, static_cast<Bits>(value)); });
  }

  [[nodiscard]] GAPLESS_INLINE double widen(u64 value) const {
    return widen_any(kind_.type, width(), value);
  }
  [[nodiscard]] GAPLESS_INLINE u64 narrow(double value) const {
    return narrow_any(kind_.type, width(), value);
  }
  [[nodiscard]] GAPLESS_INLINE double rounded(double value) const {
    return round_any(kind_.type, width(), value);
  }

  [[nodiscard]] GAPLESS_INLINE double position_of(double value) const {
    return is_pointwise() ? portable_log2(value) : value;
  }

  [[nodiscard]] GAPLESS_INLINE double value_at(double position, double sign) const {
    return is_pointwise() ? scaled(kind_.type, std::copysign(1.0, sign), position) : position;
  }

  [[nodiscard]] GAPLESS_INLINE double moved_by(double value, double distance) const {
    return is_pointwise() ? scaled(kind_.type, value, distance) : value + distance;
  }

  [[nodiscard]] GAPLESS_INLINE bool is_above(double a, double b) const {
    return is_pointwise() ? std::fabs(a) > std::fabs(b) : a > b;
  }

  [[nodiscard]] GAPLESS_INLINE bool is_within(double value, double decoded, double bound) const {
    return std::fabs(value - decoded) < (is_pointwise() ? bound * std::fabs(value) : bound) ||
           value == decoded;
  }

 private:
  /// value * 2^power, but kept from rounding to 0 or to infinity.
  static GAPLESS_NEVER_INLINE double scaled(dtype type, double value, double power) {
    double const magnitude = std::fabs(value) * portable_exp2(power);
    return with_float_format(type, [&]<class Float>(Float) {
      return std::copysign(clamp<double>(magnitude, Float::least_spacing, Float::largest), value);
    });
  }

  static GAPLESS_NEVER_INLINE double widen_any(dtype type, u32 width, u64 value) {
    if (has_float_format(type)) {
      return with_float_format(type, [&]<class Float>(Float) -> double {
        return Float::widen(static_cast<typename Float::bits>(value));
      });
    }
    u32 const unused = 64 - 8 * width;
    double const wide = is_signed_integer(type)
                            ? static_cast<double>(static_cast<i64>(value << unused) >> unused)
                            : static_cast<double>(value);
    return std::fabs(wide) < integer_limit ? wide : NAN;
  }

  /// The nearest integer that the dtype and a double both hold.
  static GAPLESS_INLINE double nearest_held(dtype type, u32 width, double value) {
    bool const is_signed = is_signed_integer(type);
    double const end = power_of_two(static_cast<i32>(8 * width) - (is_signed ? 1 : 0));
    double const least = is_signed ? -min(end, integer_limit - 1) : 0;
    return std::rint(clamp(value, least, min(end, integer_limit) - 1));
  }

  static GAPLESS_NEVER_INLINE u64 narrow_any(dtype type, u32 width, double value) {
    if (!has_float_format(type)) {
      auto const whole = static_cast<i64>(nearest_held(type, width, value));
      return static_cast<u64>(whole) & ~u64{0} >> (64 - 8 * width);
    }
    return with_float_format(type, [&]<class Float>(Float) -> u64 {
      return Float::narrow(static_cast<typename Float::real>(value));
    });
  }

  static GAPLESS_NEVER_INLINE double round_any(dtype type, u32 width, double value) {
    if (!has_float_format(type)) return nearest_held(type, width, value);
    return with_float_format(type, [&]<class Float>(Float) -> double {
      return Float::widen(Float::narrow(static_cast<typename Float::real>(value)));
    });
  }

  value_kind kind_;
};

/// A kind whose format's `real` is known at compile time. Code that takes one is compiled only for
/// the formats that have that `real`.
template <class Real>
struct kind_with_real : value_kind {};

/// Calls `body` with the format of `kind`, which must be plain.
template <class Kind, class Body>
GAPLESS_INLINE auto with_plain_format(Kind kind, Body const& body) {
  if constexpr (std::is_same_v<Kind, kind_with_real<double>>) {
    return body(plain_format<dtype::float64>{});
  } else {
    if (kind.type == dtype::float32) [[likely]]
      return body(plain_format<dtype::float32>{});
    if constexpr (!std::is_same_v<Kind, kind_with_real<float>>) {
      if (kind.type == dtype::float64) return body(plain_format<dtype::float64>{});
    }
    if (kind.type == dtype::float16) return body(plain_format<dtype::float16>{});
    return body(plain_format<dtype::bfloat16>{});
  }
}

/// Calls `body` with the format of `kind`.
template <class Kind, class Body>
GAPLESS_INLINE auto with_format(Kind kind, Body const& body) {
  if constexpr (!std::is_same_v<Kind, kind_with_real<float>>) {
    if (!kind.is_plain()) [[unlikely]]
      return body(runtime_format{kind});
  }
  return with_plain_format(kind, body);
}

}  // namespace gapless::detail
