// Writing and reading a tile's payload as a bit stream, lowest bit first, with Exp-Golomb codes
// (Teuhola, 1978) for numbers of no fixed width.
//
// Every lane of a warp holds the same position in the stream. The warp reserves or skips a range of
// bits together, and each lane then writes or reads its own offsets within that range.
#pragma once

#include "codec/common/format.hpp"

namespace gapless::detail::common {

/// Zigzag coding maps 0, -1, 1, -2, ... to 0, 1, 2, 3, ...
template <class Signed>
constexpr auto zigzag(Signed value) {
  using number = std::make_unsigned_t<Signed>;
  return static_cast<number>(value) << 1 ^ static_cast<number>(value >> (8 * sizeof value - 1));
}

template <class Unsigned>
constexpr auto unzigzag(Unsigned code) {
  return static_cast<std::make_signed_t<Unsigned>>(code >> 1 ^ (0 - (code & 1)));
}

/// The zigzag code of a difference that wraps at `bits`, from 1 up. It has no more bits than that.
template <class Unsigned>
constexpr Unsigned zigzag_within(Unsigned difference, u32 bits) {
  u32 const unused = 8 * sizeof difference - bits;
  return zigzag(static_cast<std::make_signed_t<Unsigned>>(difference << unused)) >> unused;
}

/// The low `count` bits of a u32 or a u64, for any count up to all.
template <class Unsigned>
constexpr Unsigned low_part(Unsigned value, u32 count) {
  return count < 8 * sizeof value ? value & ((Unsigned{1} << count) - 1) : value;
}

/// One lane's consecutive fields, which it ORs a word at a time into words that are zeroed.
template <class Warp>
class field_writer {
 public:
  GAPLESS_INLINE field_writer(u8* words, u32 at) : word_{words + at / 32 * 4}, fill_{at % 32} {}

  /// The higher bits of `bits` are zero.
  GAPLESS_INLINE void put(u32 bits, u32 count) {
    pending_ |= bits << fill_;
    if (fill_ + count >= 32) {
      flush();
      word_ += 4;
      pending_ = funnel_shift_left(bits, 0, fill_);
    }
    fill_ = (fill_ + count) % 32;
  }

  GAPLESS_INLINE void put(u64 bits, u32 count) {
    put(static_cast<u32>(bits), min(count, 32));
    if (count > 32) put(static_cast<u32>(bits >> 32), count - 32);
  }

  GAPLESS_INLINE void flush() const {
    if (pending_ != 0) Warp::set_bits(word_, pending_);
  }

 private:
  u8* word_;
  u32 fill_;
  u32 pending_ = 0;
};

/// An Exp-Golomb code: `zeros` zeros, a one, and then `tail` in `tail_bits`.
struct golomb_code {
  GAPLESS_INLINE golomb_code(u32 value, u32 order)
      : tail_bits{bit_width(value + (1U << order)) - 1},
        zeros{tail_bits - order},
        tail{value + (1U << order) - (1U << tail_bits)} {}

  u32 tail_bits;
  u32 zeros;
  u32 tail;
};

/// Writes by ORing bits into words that it has zeroed, so lanes may share a word. Once a payload
/// outgrows `capacity` the sink only counts bits, so one with no capacity measures a payload
/// without writing it.
template <class Warp>
class bit_sink {
 public:
  /// `words` is aligned to 4, and has room for `capacity` bytes rounded up to that.
  GAPLESS_INLINE bit_sink(u8* words, u32 capacity) : words_{words}, capacity_{8 * capacity} {}

  [[nodiscard]] GAPLESS_INLINE bool fits() const { return end_ <= capacity_; }
  [[nodiscard]] GAPLESS_INLINE u32 bytes() const { return ceil_div(end_, 8); }

  /// Reads back a word that has been written. The warp must have passed a barrier since.
  [[nodiscard]] GAPLESS_INLINE u32 word(u32 index) const {
    return Warp::read_bits(words_ + 4 * index);
  }

  /// Makes the payload longer than any raw tile, so that the encoder discards it.
  GAPLESS_INLINE void abandon() { end_ += 8 * tile_cells * sizeof(double); }

  /// The whole warp sets `count` bits aside. Returns where they start.
  GAPLESS_INLINE u32 reserve(u32 count) {
    end_ += count;
    if (end_ > zeroed_ && fits()) {
      u32 const from = zeroed_ / 32;
      zeroed_ = min(round_up(end_, 32 * warp_lanes), round_up(capacity_, 32));
      Warp::for_each(zeroed_ / 32 - from, [&](u32 i) { store(words_ + 4 * (from + i), u32{0}); });
    }
    return end_ - count;
  }

  /// One lane fills reserved bits, if the sink still `fits`.
  GAPLESS_INLINE void put(u32 at, u32 bits) const {
    put_word(at / 32, bits << at % 32);
    put_word(at / 32 + 1, funnel_shift_left(bits, 0, at));
  }

  [[nodiscard]] GAPLESS_INLINE field_writer<Warp> writer_at(u32 at) const { return {words_, at}; }

  GAPLESS_INLINE void put_word(u32 index, u32 bits) const {
    if (bits != 0) Warp::set_bits(words_ + 4 * index, bits);
  }

  template <class Bits>
  GAPLESS_INLINE void put_value(u32 at, Bits bits) const {
    put(at, static_cast<u32>(bits));
    if constexpr (sizeof bits == 8) put(at + 32, static_cast<u32>(bits >> 32));
  }

  /// The whole warp adds a field of up to 32 bits.
  GAPLESS_INLINE void append(u32 bits, u32 count) {
    u32 const at = reserve(count);
    Warp::each_nosync([&](u32 lane) {
      if (lane == 0 && fits()) put(at, bits);
    });
  }

  GAPLESS_INLINE void append_value(u64 bits, u32 width) {
    append(static_cast<u32>(bits), min(8 * width, 32));
    if (width == 8) append(static_cast<u32>(bits >> 32), 32);
  }

  GAPLESS_INLINE void append_golomb(u32 value, u32 order) {
    golomb_code const code{value, order};
    end_ += code.zeros;
    append(code.tail << 1 | 1, code.tail_bits + 1);
  }

 private:
  u8* words_;
  u32 capacity_;
  u32 end_ = 0;
  u32 zeroed_ = 0;
};

/// Reads an untrusted payload. A read past its end returns arbitrary bits, but loads only aligned
/// words that overlap the payload. A caller checks `has_overrun` before it believes what it has
/// read.
class bit_source {
 public:
  /// `bytes` is not 0.
  GAPLESS_INLINE bit_source(u8 const* payload, u32 bytes) {
    auto const skew = static_cast<u32>(reinterpret_cast<std::uintptr_t>(payload) % 4);
    words_ = payload - skew;
    last_word_ = (skew + bytes - 1) / 4;
    at_ = 8 * skew;
    end_ = at_ + 8 * bytes;
  }

  [[nodiscard]] GAPLESS_INLINE u32 position() const { return at_; }
  [[nodiscard]] GAPLESS_INLINE bool has_overrun() const { return at_ > end_; }
  [[nodiscard]] GAPLESS_INLINE u32 end() const { return end_; }
  GAPLESS_INLINE void seek(u32 at) { at_ = at; }

  /// Returns where the skipped bits start.
  GAPLESS_INLINE u32 skip(u32 count) { return (at_ += count) - count; }

  /// The bits from 32 times `index`.
  [[nodiscard]] GAPLESS_INLINE u32 word(u32 index) const {
    return load<u32>(words_ + 4 * min(index, last_word_));
  }

  /// The 32 bits from `at`.
  [[nodiscard]] GAPLESS_INLINE u32 peek(u32 at) const {
    return funnel_shift_right(word(at / 32), word(at / 32 + 1), at);
  }

  template <class Bits>
  [[nodiscard]] GAPLESS_INLINE Bits peek_value(u32 at) const {
    if constexpr (sizeof(Bits) == 8) return join_words(peek(at), peek(at + 32));
    return static_cast<Bits>(peek(at));
  }

  /// Whether the payload has `count` more bits, and they are `bits`.
  [[nodiscard]] GAPLESS_INLINE bool is_next(u32 bits, u32 count) const {
    return at_ + count <= end_ && (peek(at_) & low_bits(count)) == bits;
  }

  /// `count` is at most 31.
  GAPLESS_INLINE u32 take(u32 count) { return peek(skip(count)) & ((1U << count) - 1); }

  GAPLESS_INLINE u64 take_value(u32 width) {
    return peek_value<u64>(skip(8 * width)) & ~u64{0} >> (64 - 8 * width);
  }

  GAPLESS_INLINE u32 take_golomb(u32 order) { return take_golomb(order, peek(at_)); }

  /// For a caller that has the `next` 32 bits at hand.
  GAPLESS_INLINE u32 take_golomb(u32 order, u32 next) {
    constexpr u32 most_zeros = 28;  // so that a tail has at most 31 bits, at the highest order
    u32 const zeros = countr_zero(next);
    if (zeros > most_zeros) at_ = max(at_, end_);
    u32 const tail_bits = min(zeros, most_zeros) + order;
    skip(zeros + 1);
    u32 const tail = zeros + tail_bits < 32 ? next >> (zeros + 1) : peek(at_);
    skip(tail_bits);
    return (tail & ((1U << tail_bits) - 1)) + (1U << tail_bits) - (1U << order);
  }

 private:
  u8 const* words_;
  u32 last_word_;
  u32 at_;
  u32 end_;
};

}  // namespace gapless::detail::common
