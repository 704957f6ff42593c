// Coding a warp's numbers of any size, with Elias gamma codes (Elias, 1975) of an *order* k.
//
// A number of b bits has a *prefix* of max(b - k, 0) zeros and a one. Its *suffix* is its low k
// bits if b <= k, and otherwise all its bits below the highest. So the code is about as short as a
// Rice code for the usual numbers, but an outlier costs only twice its length.
//
//   codes := prefixes   of all the numbers, lane by lane
//            suffixes   in the same order
//
// Each prefix has exactly one bit set. A decoding lane therefore finds its first prefix by counting
// set bits, and its first suffix by a prefix sum. No lengths are stored, and no lane waits for
// another's stream.
#pragma once

#include "codec/common/bit_stream.hpp"

namespace gapless::detail::common {

/// In bits.
struct code_lengths {
  u32 prefixes;
  u32 suffixes;

  [[nodiscard]] constexpr u32 total() const { return prefixes + suffixes; }
};

/// One lane's numbers, which are u32 or u64.
template <class Number, u32 Count>
struct coded_numbers {
  Number at[Count];
  u32 present;  ///< Bit i is set if at[i] is one of them. The others are 0.
  u32 level;    ///< The order plus 1, or 0 if all are 0 and none has a code.

  [[nodiscard]] GAPLESS_INLINE u32 coded() const { return level == 0 ? 0 : present; }

  /// Calls body(at[i]) for each number that has a code.
  template <class Body>
  GAPLESS_INLINE void for_each_coded(Body const& body) {
    u32 const bits = coded();
    GAPLESS_UNROLL
    for (u32 i = 0; i < Count; ++i) {
      if ((bits >> i & 1) != 0) body(at[i]);
    }
  }

  /// The sum of the numbers' bit widths, which is 0 only if all are 0. Its mean is a good order.
  [[nodiscard]] GAPLESS_INLINE u32 total_width() const {
    u32 total = 0;
    GAPLESS_UNROLL
    for (Number const number : at) total += bit_width(number);
    return total;
  }

  [[nodiscard]] GAPLESS_INLINE code_lengths lengths() const {
    return level == 0 ? code_lengths{} : lengths_under(level - 1);
  }

  [[nodiscard]] GAPLESS_INLINE code_lengths lengths_under(u32 order) const {
    u32 zeros = 0;
    u32 long_codes = 0;
    GAPLESS_UNROLL
    for (Number const number : at) {
      u32 const excess = max(bit_width(number), order) - order;
      zeros += excess;
      long_codes += min(excess, 1);
    }
    u32 const count = popcount(present);
    return {count + zeros, count * order + zeros - long_codes};
  }
};

/// Each lane has set its `level`, and found its `lengths`. The codes may take up to 65,535 bits.
template <class Warp, class Lanes, class Lengths>
GAPLESS_INLINE void write_codes(Warp warp, Lanes& numbers, Lengths const& lengths,
                                bit_sink<Warp>& sink) {
  typename Warp::template lanes<u32> before;  // prefixes, and above them suffixes
  warp.each_nosync(
      [&](u32 lane) { before[lane] = lengths[lane].prefixes | lengths[lane].suffixes << 16; });
  u32 const all = warp.scan(before);
  u32 const prefixes_at = sink.reserve((all & 0xFFFF) + (all >> 16));
  warp.each([&](u32 lane) {
    u32 const order = numbers[lane].level - 1;
    u32 prefix_at = prefixes_at + (before[lane] & 0xFFFF);
    auto suffixes = sink.writer_at(prefixes_at + (all & 0xFFFF) + (before[lane] >> 16));
    numbers[lane].for_each_coded([&](auto number) {
      u32 const width = bit_width(number);
      prefix_at += max(width, order) - order;
      sink.put_word(prefix_at / 32, 1U << prefix_at % 32);
      ++prefix_at;
      u32 const count = max(width, order + 1) - 1;
      suffixes.put(low_part(number, count), count);
    });
    suffixes.flush();
  });
}

/// The position of the set bit of `word` that has `rank` set bits below it.
GAPLESS_INLINE u32 select_bit(u32 word, u32 rank) {
  u32 position = 0;
  GAPLESS_UNROLL
  for (u32 half = 16; half != 0; half /= 2) {
    u32 const below = popcount(word >> position & low_bits(half));
    if (rank < below) continue;
    rank -= below;
    position += half;
  }
  return position;
}

/// Replaces each lane's count of set bits by the position in `source` that follows so many. Returns
/// false if there are fewer than `total`, which is the largest count or more.
template <class Warp, class Lanes>
GAPLESS_INLINE bool skip_set_bits(Warp warp, bit_source const& source, u32 total, Lanes& counts) {
  Lanes const wanted = counts;
  warp.each_nosync([&](u32 lane) { counts[lane] = source.position(); });
  for (u32 at = source.position(), seen = 0; seen < total; at += 32 * warp_lanes) {
    if (at >= source.end()) return false;
    Lanes words;
    Lanes before;
    warp.each_nosync([&](u32 lane) {
      u32 const first = min(at + 32 * lane, source.end());
      words[lane] = low_part(source.peek(first), source.end() - first);
      before[lane] = popcount(words[lane]);
    });
    u32 const here = warp.scan(before);
    warp.each_nosync([&](u32 lane) {
      u32 const rank = wanted[lane] - 1 - seen;  // wraps if that bit came earlier
      u32 holder = 0;
      GAPLESS_UNROLL
      for (u32 half = warp_lanes / 2; half != 0; half /= 2)
        holder += warp.broadcast(before, holder + half) <= rank ? half : 0;
      u32 const bit =
          select_bit(warp.broadcast(words, holder), rank - warp.broadcast(before, holder));
      if (rank < here) counts[lane] = at + 32 * holder + bit + 1;
    });
    seen += here;
  }
  return true;
}

/// Each lane has set its `present` and `level`. Returns false if the codes overrun the source, or
/// if one of them is for a number of more than `most_bits`. It ends with a barrier.
template <class Warp, class Lanes>
GAPLESS_INLINE bool read_codes(Warp warp, Lanes& numbers, u32 most_bits, bit_source& source) {
  typename Warp::template lanes<u32> position;
  warp.each_nosync([&](u32 lane) { position[lane] = popcount(numbers[lane].coded()); });
  u32 const total = warp.scan(position);
  if (!skip_set_bits(warp, source, total, position)) return false;

  // The numbers first hold their prefixes' zeros.
  typename Warp::template lanes<u32> before;
  bool const is_too_wide = warp.ballot([&](u32 lane) {
    auto& own = numbers[lane];
    GAPLESS_UNROLL
    for (auto& number : own.at) number = 0;
    u32 at = position[lane];
    u32 window_at = at;
    u32 window = source.peek(at);
    u32 most_zeros = 0;
    u32 suffixes = 0;
    own.for_each_coded([&](auto& number) {
      while (window == 0) window = source.peek(window_at += 32);
      u32 const one_at = window_at + countr_zero(window);
      window &= window - 1;
      u32 const zeros = one_at - at;
      at = one_at + 1;
      number = zeros;
      most_zeros = max(most_zeros, zeros);
      suffixes += own.level - 2 + max(zeros, 1);
    });
    position[lane] = at;
    before[lane] = suffixes;
    return own.level + most_zeros > most_bits + 1;
  }) != 0;
  if (is_too_wide) return false;

  source.seek(warp.broadcast(position, warp_lanes - 1));
  u32 const suffixes_at = source.skip(warp.scan(before));
  warp.each([&](u32 lane) {
    u32 at = suffixes_at + before[lane];
    numbers[lane].for_each_coded([&]<class Number>(Number& number) {
      auto const zeros = static_cast<u32>(number);
      u32 const count = numbers[lane].level - 2 + max(zeros, 1);
      number =
          low_part(source.peek_value<Number>(at), count) | (zeros != 0 ? Number{1} << count : 0);
      at += count;
    });
  });
  return !source.has_overrun();
}

}  // namespace gapless::detail::common
