// A frame's canonical Huffman code, in its stored form and as encode and decode tables.
//
// As in DEFLATE (RFC 1951), only the code lengths are stored, and the codes follow from them. No
// code is longer than 11 bits, so one look-up in a table of 2048 entries decodes any symbol. Bit
// streams fill from the low end, so both tables hold the codes bit-reversed.
#pragma once

#include "codec/lossless/value_map.hpp"

namespace gapless::detail::lossless {

inline constexpr u32 symbol_count = 256;
inline constexpr u32 max_code_bits = 11;
inline constexpr u32 code_space = 1 << max_code_bits;

struct alignas(vec16) code_book {
  u8 symbol_width;  ///< The last byte of each element this wide is a symbol. 0: there is no code.
  u8 escape;        ///< This symbol's code stands for any byte, which then follows in full.
  u8 reserved[6];
  value_map map;
  u8 lengths[symbol_count / 2];  ///< Four bits a symbol; 0 if it has no code.

  [[nodiscard]] GAPLESS_INLINE u32 length(u32 symbol) const {
    return u32{lengths[symbol / 2]} >> (symbol % 2 * 4) & 15;
  }
};
static_assert(sizeof(code_book) == code_book_bytes);

/// A table entry: value << 8 | escape flag | code length. Bits 4 to 6 are clear, so four entries
/// add up to their total length in the low six bits, and an entry serves as a shift count.
inline constexpr u32 escape_flag = 0x80;
inline constexpr u32 length_mask = 0x0F;

struct alignas(vec16) encode_table {
  u32 entries[symbol_count];  ///< By symbol; the value is its code, first bit lowest.
  u32 symbol_width;
};

struct alignas(vec16) decode_table {
  u16 entries[code_space];  ///< By the stream's next bits; the value is the symbol.
  u32 symbol_width;
  value_map map;
};

/// Derives the canonical code from a book's lengths: shorter codes come first, and then lower
/// symbols. All threads of a block call each member. On a GPU the object is in shared memory.
class canonical_code {
 public:
  code_book book;

  /// Reads the book of a frame, or takes an empty one if it has none.
  template <class Block>
  GAPLESS_INLINE void read_book(Block block, u8 const* frame, frame_layout layout) {
    block.for_each(code_book_bytes / vec_bytes, [&](u32 i) {
      u8 const* const stored = frame + layout.header_bytes + i * vec_bytes;
      store(reinterpret_cast<u8*>(&book) + i * vec_bytes,
            layout.has_code_book() ? load_vec(stored) : vec16{});
    });
  }

  /// The encoder wrote this book itself, so it is not validated.
  template <class Block>
  GAPLESS_INLINE void build(Block block, encode_table& table) {
    if (!count_lengths(block, table.symbol_width)) return;
    block.for_each(symbol_count, [&](u32 symbol) {
      u32 const coded = book.length(symbol) == 0 ? book.escape : symbol;
      table.entries[symbol] = code_of(coded) << 8 | low_fields(coded);
    });
  }

  /// Returns false, in every thread, for a book that is not a complete prefix code.
  template <class Block>
  GAPLESS_INLINE bool build(Block block, decode_table& table) {
    if (!count_lengths(block, table.symbol_width, &table.map)) return true;
    if (!is_valid()) return false;

    // A short code fills up to half of the table, which is too much work for one thread. It
    // therefore goes into a small table first, which the whole block then replicates.
    block.for_each(symbol_count, [&](u32 symbol) {
      u32 const length = book.length(symbol);
      if (length == 0) return;
      bool const is_short = length <= short_bits;
      u16* const entries = is_short ? short_entries_ : table.entries;
      u32 const end = is_short ? 1 << short_bits : code_space;
      auto const entry = static_cast<u16>(symbol << 8 | low_fields(symbol));
      for (u32 bits = code_of(symbol); bits < end; bits += 1U << length) entries[bits] = entry;
    });
    block.for_each(code_space, [&](u32 bits) {
      u16 const entry = short_entries_[bits % (1 << short_bits)];
      if (entry != 0) table.entries[bits] = entry;
    });
    return true;
  }

 private:
  static constexpr u32 length_count = 16;
  static constexpr u32 short_bits = 6;
  static constexpr u32 run_symbols = 16;  // the lengths of one run fill a 64-bit word
  static constexpr u32 runs = symbol_count / run_symbols;

  /// How many of the first `symbols` in a run have this length. It compares all 16 nibbles at once.
  [[nodiscard]] GAPLESS_INLINE u32 count_in_run(u32 run, u32 length, u32 symbols) const {
    constexpr u64 each_nibble = 0x1111111111111111;
    u64 differs = load<u64>(book.lengths + 8 * run) ^ length * each_nibble;
    differs |= differs >> 2;
    differs |= differs >> 1;
    u64 const same = symbols == 0 ? 0 : (~differs & each_nibble) << (64 - 4 * symbols);
    return popcount(static_cast<u32>(same) | static_cast<u32>(same >> 32) << 1);
  }

  /// Counts the symbols of each code length, and copies the book's width and map. Returns false if
  /// the book has no code.
  template <class Block>
  GAPLESS_INLINE bool count_lengths(Block block, u32& symbol_width, value_map* map = nullptr) {
    block.for_each(runs * length_count, [&](u32 i) {
      before_[i / length_count][i % length_count] =
          static_cast<u16>(count_in_run(i / length_count, i % length_count, run_symbols));
      if (i < 1 << short_bits) short_entries_[i] = 0;
    });
    block.for_each(length_count, [&](u32 length) {
      if (length == 0) symbol_width = book.symbol_width;
      if (length == 0 && map != nullptr) *map = book.map;
      u32 seen = 0;
      GAPLESS_UNROLL
      for (u32 run = 0; run < runs; ++run) {
        u32 const in_run = before_[run][length];
        before_[run][length] = static_cast<u16>(seen);
        seen += in_run;
      }
      total_[length] = static_cast<u16>(seen);
    });
    return book.symbol_width != 0;
  }

  /// The Kraft sum of the codes shorter than `length`, in units of 1 / `code_space`.
  [[nodiscard]] GAPLESS_INLINE u32 space_below(u32 length) const {
    u32 space = 0;
    GAPLESS_UNROLL
    for (u32 shorter = 1; shorter <= max_code_bits; ++shorter) {
      if (shorter < length) space += u32{total_[shorter]} << (max_code_bits - shorter);
    }
    return space;
  }

  [[nodiscard]] GAPLESS_INLINE bool is_valid() const {
    u32 too_long = 0;
    for (u32 length = max_code_bits + 1; length < length_count; ++length) {
      too_long += total_[length];
    }
    return too_long == 0 && space_below(max_code_bits + 1) == code_space &&
           book.symbol_width <= 8 && popcount(book.symbol_width) == 1;
  }

  [[nodiscard]] GAPLESS_INLINE u32 code_of(u32 symbol) const {
    u32 const length = book.length(symbol);
    u32 const run = symbol / run_symbols;
    u32 const ordinal = before_[run][length] + count_in_run(run, length, symbol % run_symbols);
    u32 const code = space_below(length) + (ordinal << (max_code_bits - length));
    return reverse_bits(code) >> (32 - max_code_bits);
  }

  [[nodiscard]] GAPLESS_INLINE u32 low_fields(u32 symbol) const {
    return (symbol == book.escape ? escape_flag : 0) | book.length(symbol);
  }

  u16 before_[runs][length_count];  // symbols of each length in earlier runs
  u16 total_[length_count];
  u16 short_entries_[1 << short_bits];
};

}  // namespace gapless::detail::lossless
