// The tANS tables (tans.hpp) and DCT weights (dct.hpp). They are fixed, so no frame carries a table
// and the encoder needs no histogram.
//
// A group's class says how large its integers are, and a tile's *tail shape* says how heavy the
// tails of their distribution are. Together they pick one of 42 tANS tables, each with 256 states,
// for the symbols -7 to 7 and an escape. Above class 12 the integers' low bits are stored uncoded,
// and the classes alternate between the last two tables of the tail shape.
#pragma once

#include "simt/portable.hpp"

namespace gapless::detail::common {

inline constexpr u32 table_log = 8;
inline constexpr u32 tans_states = 1U << table_log;
inline constexpr u32 tans_symbols = 16;
inline constexpr i32 escape = -8;
inline constexpr u32 tail_shapes = 3;
inline constexpr u32 tables_per_shape = 14;
inline constexpr u32 tans_tables = tail_shapes * tables_per_shape;

constexpr u32 uncoded_bits_of(u32 group_class) {
  return group_class <= 12 ? 0 : (group_class - 11) / 2;
}

constexpr u32 table_of(u32 tail_shape, u32 group_class) {
  return tail_shape * tables_per_shape + group_class - 1 -
         2 * max(uncoded_bits_of(group_class), 1) + 2;
}

/// An entry for each state, with the fields of FSE's decoding table:
///
///   bits 8-15   newState: the next state, before the bits that are read are added
///   bits 4-7    symbol, signed
///   bits 0-3    nbBits: how many bits to read
struct decode_table {
  u16 entries[tans_states];
};

struct encode_table {
  static constexpr u32 escape_flag = 1U << 15;
  static constexpr u32 offset_mask = 0x3FF;

  /// FSE's symbol transforms, indexed by symbol + 7. The last is the escape's. The high half is
  /// deltaNbBits: for a state from 0 to 255, (state + deltaNbBits) >> 9 is the number of bits to
  /// write. The bits under `offset_mask` are deltaFindState + 256: what is left of 256 + state,
  /// plus deltaFindState, indexes `state_table`.
  u32 symbol_tt[tans_symbols];
  u8 state_table[tans_states];
};

template <class Table>
struct alignas(16) table_set {
  Table tables[tans_tables];
};

/// The matrix of a transform of n values: [input][output], zero beyond n.
struct alignas(16) short_matrix {
  float weights[16][16];
};

/// For each length under 16, the orthonormal DCT-II and its inverse.
struct short_cosines {
  short_matrix forward[16];
  short_matrix inverse[16];
};

struct fixed_tables {
  table_set<decode_table> decode;
  table_set<encode_table> encode;
  short_cosines cosines;
};

/// In host memory, built on first use.
[[nodiscard]] fixed_tables const& host_tables();

/// Entry [frequency][sample] of the orthonormal DCT-II of `length` values, as the nearest float.
/// The compiler evaluates it, so the result does not depend on a maths library.
consteval float cosine_weight(u32 length, u32 frequency, u32 sample) {
  u32 phase = (2 * sample + 1) * frequency % (4 * length);  // the angle, in right angles / length
  if (phase > 2 * length) phase = 4 * length - phase;
  double const sign = phase > length ? -1 : 1;
  double const angle =
      1.5707963267948966 * (phase > length ? phase - length : length - phase) / length;
  double sine = 0;
  double term = angle;
  for (u32 power = 1; power < 25; power += 2) {
    sine += term;
    term *= -angle * angle / ((power + 1) * (power + 2));
  }
  double const square = (frequency == 0 ? 1.0 : 2.0) / length;
  double scale = 1;
  for (u32 i = 0; i < 8; ++i) scale = (scale + square / scale) / 2;
  return static_cast<float>(sign * sine * scale);
}

}  // namespace gapless::detail::common
