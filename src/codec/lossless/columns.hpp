// A warp's 32 bit streams, interleaved by 32-bit words. Word k of lane i is at word 32 * k + i. One
// lane's words are its column, and word k of all lanes is word row k. Bits fill a word from the low
// end.
//
// Each lane stays in its own bank of shared memory, so there are no bank conflicts however far one
// lane runs ahead of the others. Word rows move to and from the frame as plain coalesced copies.
//
// The writer and the reader have one implementation for each back end, with the same results. On a
// GPU they access memory only when a word fills or empties, with predicated instructions. On the
// CPU they never branch. Both take bit counts modulo 64, so a table entry can serve as a count
// without masking off its other fields.
#pragma once

#include "simt/warp.hpp"

namespace gapless::detail::lossless {

inline constexpr u32 word_row_bytes = 4 * warp_lanes;

/// Word `row` of the column that starts at `column`.
template <class Byte>
GAPLESS_INLINE Byte* word_at(Byte* column, u32 row) {
  return column + row * word_row_bytes;
}

/// The 32 bits from `position` on. Reads one word past them.
GAPLESS_INLINE u32 bits_at(u8 const* column, u32 position) {
  u8 const* const word = word_at(column, position / 32);
  return funnel_shift_right(load<u32>(word), load<u32>(word + word_row_bytes), position);
}

#ifdef __CUDACC__

// The GPU's classes hold 32-bit shared-memory addresses, and predicate their accesses in inline
// PTX. From plain C++ the compiler would carry 64-bit generic pointers, and would wait for each
// refill's load in order to move it into another register.

/// The bits that are read or written in one step, and how many Huffman codes always fit in them.
using window = u32;
inline constexpr u32 codes_per_window = 2;

/// Shifts by the length in a table entry.
GAPLESS_INLINE window shift_down(window bits, u32 entry) {
  return funnel_shift_right(bits, 0, entry);
}
GAPLESS_INLINE window shift_up(window bits, u32 entry) { return funnel_shift_left(0, bits, entry); }

/// Not zero if adding `count` to `position` crosses into the next word.
GAPLESS_INLINE u32 crosses_word(u32 position, u32 count) {
  return (position ^ (position + count)) & 32;
}

class column_writer {
 public:
  GAPLESS_INLINE void start(u8* column) {
    first_ = next_ = shared_address(column);
    word_ = 0;
    fill_ = 0;
  }

  /// Appends `count` bits, at most 32. The higher bits of `bits` are zero.
  GAPLESS_INLINE void put(u32 bits, u32 count) {
    word_ |= funnel_shift_left(0, bits, fill_);
    store_and_advance_if(crosses_word(fill_, count), bits);
    fill_ += count;
  }

  /// Completes the column, up to and including its unfinished word, which may be empty.
  GAPLESS_INLINE void flush() const { store(__cvta_shared_to_generic(next_), word_); }

  [[nodiscard]] GAPLESS_INLINE bool has_more_words_than(u32 words) const {
    return next_ > first_ + words * word_row_bytes;
  }

  /// The bits written so far.
  [[nodiscard]] GAPLESS_INLINE u32 position() const {
    return (next_ - first_) / (word_row_bytes / 32) + fill_ % 32;
  }

 private:
  /// The next word starts with what spills over from `bits`.
  GAPLESS_INLINE void store_and_advance_if(u32 condition, u32 bits) {
    asm volatile(
        "{ .reg .pred full; setp.ne.u32 full, %2, 0;"
        "  @full st.shared.u32 [%1], %0;"
        "  @full shf.l.wrap.b32 %0, %3, 0, %4;"
        "  @full add.u32 %1, %1, %5; }"
        : "+r"(word_), "+r"(next_)
        : "r"(condition), "r"(bits), "r"(fill_), "n"(word_row_bytes));
  }

  u32 first_;
  u32 next_;
  u32 word_;
  u32 fill_;
};

/// Loads one word ahead of its window, so that no table look-up waits for a refill.
class column_reader {
 public:
  GAPLESS_INLINE void start(u8 const* column, u32 /*bits*/) {
    low_ = 0;
    high_ = load<u32>(column);
    spare_ = load<u32>(word_at(column, 1));
    first_ = next_ = shared_address(word_at(column, 2));
    shift_ = 31;
  }

  /// The next 31 bits, shifted left by one; bit 0 is garbage. After masking, that is a byte offset
  /// into a table of u16.
  [[nodiscard]] GAPLESS_INLINE u32 peek_doubled() const {
    return funnel_shift_right(low_, high_, shift_);
  }

  GAPLESS_INLINE void skip(u32 count) {
    refill_if(crosses_word(shift_, count));
    shift_ += count;
  }

  /// Limits how far a damaged stream can run. A reader that is past `words` moves back to within
  /// one word of there, but stays past it, so that the overrun is still detected.
  GAPLESS_INLINE void clamp_position(u32 words) {
    next_ = min(next_, first_ + (words + 1) * word_row_bytes);
  }

  /// The bits read so far.
  [[nodiscard]] GAPLESS_INLINE u32 position() const {
    return (next_ - first_) / (word_row_bytes / 32) + shift_ % 32 - 31;
  }

 private:
  GAPLESS_INLINE void refill_if(u32 condition) {
    asm volatile(
        "{ .reg .pred empty; setp.ne.u32 empty, %4, 0;"
        "  @empty mov.b32 %0, %1;"
        "  @empty mov.b32 %1, %2;"
        "  @empty ld.shared.u32 %2, [%3];"
        "  @empty add.u32 %3, %3, %5; }"
        : "+r"(low_), "+r"(high_), "+r"(spare_), "+r"(next_)
        : "r"(condition), "n"(word_row_bytes));
  }

  u32 first_;
  u32 next_;
  u32 low_;
  u32 high_;
  u32 spare_;
  u32 shift_;
};

#else

// The CPU's classes keep each lane's stream contiguous in a private buffer, where one unaligned
// 64-bit access covers four codes.

using window = u64;
inline constexpr u32 codes_per_window = 4;

/// Room for the longest column, for the most that one more row can add to it, and for reading a
/// window at its end.
inline constexpr u32 stream_bytes = 256 + 48 + 2 * sizeof(window);

class column_writer {
 public:
  GAPLESS_INLINE void start(u8* column) {
    column_ = column;
    pending_ = 0;
    position_ = 0;
  }

  GAPLESS_INLINE void put(window bits, u32 count) {
    u32 const position = position_;
    window const joined = pending_ | bits << position % 8;
    position_ = position + count % 64;
    pending_ = joined >> (position % 8 + count % 64) / 8 * 8;
    store(stream_ + position / 8, joined);
  }

  GAPLESS_INLINE void flush() {
    store(stream_ + position_ / 8, pending_);
    for (u32 row = 0; row <= position_ / 32; ++row) {
      store(word_at(column_, row), load<u32>(stream_ + 4 * row));
    }
  }

  [[nodiscard]] GAPLESS_INLINE bool has_more_words_than(u32 words) const {
    return position_ / 32 > words;
  }
  [[nodiscard]] GAPLESS_INLINE u32 position() const { return position_; }

 private:
  u8* column_;
  window pending_;
  u32 position_;
  u8 stream_[stream_bytes];
};

class column_reader {
 public:
  GAPLESS_INLINE void start(u8 const* column, u32 bits) {
    for (u32 row = 0; 32 * row < bits; ++row) {
      store(stream_ + 4 * row, load<u32>(word_at(column, row)));
    }
    position_ = 0;
  }

  [[nodiscard]] GAPLESS_INLINE window peek_doubled() const {
    return load<window>(stream_ + position_ / 8) >> position_ % 8 << 1;
  }
  GAPLESS_INLINE void skip(u32 count) { position_ += count % 64; }
  GAPLESS_INLINE void clamp_position(u32 words) { position_ = min(position_, 32 * words + 1); }
  [[nodiscard]] GAPLESS_INLINE u32 position() const { return position_; }

 private:
  u32 position_;
  u8 stream_[stream_bytes];
};

GAPLESS_INLINE window shift_down(window bits, u32 entry) { return bits >> entry % 64; }
GAPLESS_INLINE window shift_up(window bits, u32 entry) { return bits << entry % 64; }

#endif

}  // namespace gapless::detail::lossless
