// A frame's *value map*, which turns the elements of its `patched` tiles into small integers.
//
//   multiple    element = integer * 10^exponent, such as a time in whole seconds that is stored in
//               nanoseconds. With an exponent of 0 it changes nothing.
//   quotient    element = integer / 10^exponent, as a float. A decimal that was parsed or rounded
//               is just that, as in ALP (Afroozeh, Kuffo and Boncz, 2023).
//   product     element = integer * (1 / 10^exponent), which often differs from it in the last bit.
//   dictionary  element = the dictionary's word of that index.
//
// An element that no integer gives back exactly is *unmapped*, and is stored as it is.
#pragma once

#include <cmath>

#include "codec/lossless/format.hpp"
#include "simt/reals.hpp"
#include "simt/unaligned.hpp"

namespace gapless::detail::lossless {

enum class map_kind : u8 { multiple = 0, quotient = 1, product = 2, dictionary = 3 };

inline constexpr u32 max_dictionary_entries = 2048;

/// The encoder's dictionary has every element of so many tiles, whose savings pay for it.
inline constexpr u32 paying_tiles = 4;

/// It is the second word of the code book. The dictionary is the first thing after the index.
struct value_map {
  u8 width;  ///< Of an element: 4 or 8, or 0 if no tile is `patched`.
  map_kind kind;
  u8 exponent;
  u8 reserved;
  u32 entries;  ///< In the dictionary.

  /// Up to these, a power of ten is exact in a float of that width.
  [[nodiscard]] static constexpr u32 max_exponent(u32 width) { return width == 8 ? 15 : 9; }

  [[nodiscard]] constexpr u32 dictionary_bytes() const { return round_up(8 * entries, vec_bytes); }

  [[nodiscard]] constexpr bool is_valid() const {
    return (width == 4 || width == 8) && kind <= map_kind::dictionary && reserved == 0 &&
           exponent <= max_exponent(width) && entries <= max_dictionary_entries;
  }
};
static_assert(sizeof(value_map) == 8);

/// The three maps that are arithmetic.
template <u32 Width>
class scaler {
 public:
  using bits = unsigned_of<Width>;

  GAPLESS_INLINE scaler(map_kind kind, u32 exponent) : kind_{kind}, exponent_{exponent} {
    GAPLESS_NO_UNROLL
    for (u32 i = 0; i < exponent; ++i) {
      power_ *= 10;
      inverse_ *= static_cast<bits>(0xCCCCCCCCCCCCCCCD);  // of 5, modulo 2^64
    }
    if (kind == map_kind::multiple && exponent != 0) largest_quotient_ /= power_;
    real_power_ = static_cast<real>(power_);
    if (kind == map_kind::product) reciprocal_ = 1 / real_power_;
  }

  /// Whether the elements are floats.
  [[nodiscard]] GAPLESS_INLINE bool is_real() const { return kind_ != map_kind::multiple; }

  [[nodiscard]] GAPLESS_INLINE bits element_of(bits integer) const {
    if (kind_ == map_kind::multiple) return integer * power_;
    auto const number = static_cast<real>(static_cast<whole>(integer));
    return bit_cast<bits>(kind_ == map_kind::quotient ? number / real_power_
                                                      : number * reciprocal_);
  }

  /// Returns false for an element that is unmapped.
  GAPLESS_INLINE bool find_integer(bits element, bits& integer) const {
    if (kind_ == map_kind::multiple) {
      // Multiplying by an inverse divides a multiple exactly, and makes anything else large.
      integer = static_cast<bits>(static_cast<whole>(element) >> exponent_) * inverse_;
      return exponent_ == 0 || (element_of(integer) == element &&
                                integer + largest_quotient_ <= 2 * largest_quotient_);
    }
    constexpr real limit = Width == 8 ? 0x1p51 : 0x1p30;
    real const scaled = bit_cast<real>(element) * real_power_;
    if (!(std::fabs(scaled) < limit)) return false;
    integer = static_cast<bits>(static_cast<whole>(std::rint(scaled)));
    return integer == 0 ? element == 0 : element_of(integer) == element;  // 0 is slow to divide
  }

 private:
  using whole = std::make_signed_t<bits>;
  using real = std::conditional_t<Width == 8, double, float>;

  map_kind kind_;
  u32 exponent_;
  bits power_ = 1;
  bits inverse_ = 1;
  bits largest_quotient_ = ~bits{0} / 2;
  real real_power_;
  real reciprocal_ = 1;
};

}  // namespace gapless::detail::lossless
