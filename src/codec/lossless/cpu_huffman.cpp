// The decoder gives each of a warp's lanes a 32-bit element of a register, and follows the GPU's
// algorithm with gathers. The encoder looks up and joins the codes in the order of the tile, and
// then appends them to the lanes' streams four at a time, because scatters are slow.

#include "codec/lossless/cpu_huffman.hpp"

#ifdef __x86_64__

// GCC 12 warns of the placeholders in its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

namespace gapless::detail::lossless {
namespace {

using u16x32 = u16 __attribute__((vector_size(64)));
using u32x16 = u32 __attribute__((vector_size(64)));
using u64x8 = u64 __attribute__((vector_size(64)));

constexpr u32 register_bytes = 64;
constexpr u32 register_vecs = register_bytes / vec_bytes;
constexpr u32 register_lanes = 16;
constexpr u32x16 lane_numbers{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

/// Where the bytes of a register of rotated vectors go (symbols.hpp).
template <u32 Width>
struct byte_places {
  static constexpr u32 symbols_held = register_bytes / Width;
  static constexpr u32 raw_bytes_held = register_bytes - symbols_held;
  static constexpr u32 words_per_vec = ceil_div(symbols<Width>::per_vec, 4);

  u8 raw_bytes[register_bytes]{};     ///< The place of each raw byte.
  u8 symbol_bytes[register_bytes]{};  ///< The place of each symbol.

  /// By place: a raw byte's number, or a symbol's byte in a register with a word for each vector.
  u8 sources[register_bytes]{};
  u64 of_word[words_per_vec]{};  ///< The places of the symbols that are in each such word.

  consteval byte_places() {
    for (u32 place = 0; place < register_bytes; ++place) {
      if (place % Width == Width - 1) {
        u32 const symbol = place % vec_bytes / Width;
        symbol_bytes[place / Width] = static_cast<u8>(place);
        sources[place] = static_cast<u8>(place / vec_bytes * 4 + symbol % 4);
        of_word[symbol / 4] |= u64{1} << place;
      } else {
        raw_bytes[place - place / Width] = static_cast<u8>(place);
        sources[place] = static_cast<u8>(place - place / Width);
      }
    }
  }
};

template <u32 Width>
constexpr byte_places<Width> places{};

/// The `column_reader`s of 16 lanes. They read no further than two word rows past the longest
/// column, which the workspace has room for.
template <u32 Width>
class column_readers {
 public:
  GAPLESS_AVX512 explicit column_readers(u8 const* columns)
      : columns_{columns},
        low_{_mm512_loadu_si512(word_at(columns, 0))},
        high_{_mm512_loadu_si512(word_at(columns, 1))},
        spare_{_mm512_loadu_si512(word_at(columns, 2))} {}

  /// The next 32 bits.
  [[nodiscard]] GAPLESS_AVX512 u32x16 peek() const {
    return u32x16(_mm512_shrdv_epi32(low_, high_, __m512i(position_)));
  }

  /// No count is more than 32.
  GAPLESS_AVX512 void skip(u32x16 counts) {
    constexpr u32 last_row = max_lane_bits(Width) / 32 + 2;
    u32x16 const before = position_;
    position_ += counts;
    __mmask16 const crossed =
        _mm512_test_epi32_mask(__m512i(before ^ position_), _mm512_set1_epi32(32));
    u32x16 const row = position_ / 32 + 2;
    u32x16 const word = (row < last_row ? row : last_row) * warp_lanes + lane_numbers;
    low_ = _mm512_mask_mov_epi32(low_, crossed, high_);
    high_ = _mm512_mask_mov_epi32(high_, crossed, spare_);
    spare_ = _mm512_i32gather_epi32(__m512i(word), columns_, 4);
  }

  [[nodiscard]] GAPLESS_AVX512 bool are_within(u32 const* lengths) const {
    return _mm512_cmpgt_epu32_mask(__m512i(position_), _mm512_loadu_si512(lengths)) == 0;
  }

 private:
  u8 const* columns_;
  u32x16 position_{};
  __m512i low_;
  __m512i high_;
  __m512i spare_;
};

/// Each element's low half is an entry. Its high half is whatever follows that in the table.
GAPLESS_AVX512 u32x16 look_up(decode_table const& table, u32x16 bits) {
  return u32x16(_mm512_i32gather_epi32(__m512i(bits % code_space), table.entries, 2));
}

GAPLESS_AVX512 __mmask16 escaped_in(u32x16 entries) {
  return _mm512_test_epi32_mask(__m512i(entries), _mm512_set1_epi32(escape_flag));
}

template <u32 Width>
GAPLESS_AVX512 void read_escapes(column_readers<Width>& in, u32x16* entries) {
  for (u32 i = 0; i < symbols<Width>::per_vec; ++i) {
    __mmask16 const escaped = escaped_in(entries[i]);
    if (escaped == 0) continue;
    entries[i] =
        u32x16(_mm512_mask_slli_epi32(__m512i(entries[i]), escaped, __m512i(in.peek()), 8));
    in.skip(u32x16(_mm512_maskz_set1_epi32(escaped, 8)));
  }
}

/// Rebuilds the vectors of 16 lanes in a row, in the order of the tile.
template <u32 Width>
GAPLESS_AVX512 void join_vecs(u32x16 const* entries, u32 row, u8 const* raw, vec16* vecs) {
  constexpr u32 word_count = byte_places<Width>::words_per_vec;
  u32x16 words[word_count] = {};
  for (u32 i = 0; i < symbols<Width>::per_vec; ++i)
    words[i / 4] |= (entries[i] >> 8 & 0xFF) << i % 4 * 8;
  for (u32x16& word : words)
    word = u32x16(_mm512_permutexvar_epi32(__m512i(lane_numbers ^ row), __m512i(word)));

  __m512i const sources = _mm512_loadu_si512(places<Width>.sources);
  for (u32 first = 0; first < register_lanes; first += register_vecs) {
    __m512i joined = _mm512_permutexvar_epi8(
        sources, _mm512_loadu_si512(raw + first * symbols<Width>::raw_bytes));
    auto const further = __m512i(u32x16(sources) + first * 0x04040404);
    for (u32 i = 0; i < word_count; ++i) {
      joined = _mm512_mask_permutexvar_epi8(joined, places<Width>.of_word[i], further,
                                            __m512i(words[i]));
    }
    _mm512_storeu_si512(vecs + first, _mm512_ror_epi32(joined, symbols<Width>::rotation));
  }
}

template <u32 Width>
[[gnu::flatten]] GAPLESS_AVX512 bool decode_rows(decode_workspace& work, lane_lengths const& length,
                                                 decode_table const& table,
                                                 row_sink<avx512_warp>& sink) {
  constexpr u32 count = symbols<Width>::per_vec;
  u8 const* const columns = work.payload() + raw_part_bytes(tile_vecs, Width);
  column_readers<Width> readers[] = {column_readers<Width>{columns},
                                     column_readers<Width>{columns + register_bytes}};
  for (u32 row = 0; row < tile_rows; ++row) {
    u32x16 entries[2][count];
    u32x16 flags[2] = {};
    GAPLESS_UNROLL
    for (u32 i = 0; i < count; i += 2) {
      GAPLESS_UNROLL
      for (u32 half = 0; half < 2; ++half) {
        u32x16 const bits = readers[half].peek();
        u32x16 const first = entries[half][i] = look_up(table, bits);
        u32x16 const second = entries[half][i + 1] = look_up(table, bits >> (first & length_mask));
        readers[half].skip((first & length_mask) + (second & length_mask));
        flags[half] |= first | second;
      }
    }
    avx512_warp::lanes<vec16> vecs;
    GAPLESS_UNROLL
    for (u32 half = 0; half < 2; ++half) {
      if (escaped_in(flags[half]) != 0) [[unlikely]]
        read_escapes(readers[half], entries[half]);
      u32 const first = row * warp_lanes + half * register_lanes;
      join_vecs<Width>(entries[half], row, work.payload() + first * symbols<Width>::raw_bytes,
                       &vecs[half * register_lanes]);
    }
    sink.put(row, vecs);
  }
  return readers[0].are_within(length.data()) && readers[1].are_within(&length[register_lanes]);
}

/// Moves a tile's symbols to `taken`, and closes up its raw bytes.
template <u32 Width>
GAPLESS_AVX512 void split_vecs(u8* values, u8* taken) {
  using layout = byte_places<Width>;
  __m512i const raw_bytes = _mm512_loadu_si512(places<Width>.raw_bytes);
  __m512i const symbol_bytes = _mm512_loadu_si512(places<Width>.symbol_bytes);
  for (u32 i = 0; i < tile_bytes / register_bytes; ++i) {
    __m512i const rotated =
        _mm512_rol_epi32(_mm512_loadu_si512(values + i * register_bytes), symbols<Width>::rotation);
    __m512i const in_front = _mm512_permutexvar_epi8(symbol_bytes, rotated);
    std::memcpy(taken + i * layout::symbols_held, &in_front, layout::symbols_held);
    if constexpr (Width > 1) {
      _mm512_storeu_si512(values + i * layout::raw_bytes_held,
                          _mm512_permutexvar_epi8(raw_bytes, rotated));
    }
  }
}

/// An encode table in eight registers, as code << 5 | is escaped << 4 | length.
class short_table {
 public:
  GAPLESS_AVX512 explicit short_table(encode_table const& table) {
    for (u32 symbol = 0; symbol < symbol_count; ++symbol) {
      u32 const entry = table.entries[symbol];
      entries_[symbol] = static_cast<u16>((entry & ~0x7FU) >> 3 | (entry & length_mask));
    }
  }

  /// Joins the codes of each four of 32 symbols into one word, with the fields of a table entry.
  [[nodiscard]] GAPLESS_AVX512 u64x8 codes_of(u8 const* taken) const {
    auto const symbol = __m512i(_mm512_cvtepu8_epi16(_mm256_loadu_epi8(taken)));
    u16x32 quarters[4];
    for (u32 i = 0; i < 4; ++i) {
      quarters[i] = u16x32(_mm512_permutex2var_epi16(_mm512_loadu_si512(entries_ + 64 * i), symbol,
                                                     _mm512_loadu_si512(entries_ + 64 * i + 32)));
    }
    auto const is_odd = (u16x32(symbol) & 64) != 0;
    u16x32 const entry = u16x32(symbol) < 128 ? (is_odd ? quarters[1] : quarters[0])
                                              : (is_odd ? quarters[3] : quarters[2]);
    auto const two = u32x16(entry);
    auto const pairs = u64x8((two & 0xFFFF) >> 5 | two >> 21 << (two & length_mask));
    auto const bits = u64x8((two & length_mask) + (two >> 16 & length_mask));
    u64x8 const codes = (pairs & 0xFFFFFFFF) | pairs >> 32 << (bits & 0xFFFFFFFF);
    u64x8 const words = codes << 8 | ((bits & 0xFFFFFFFF) + (bits >> 32));
    return (u64x8(entry) & 0x0010001000100010) != 0 ? words | escape_flag : words;
  }

 private:
  u16 entries_[symbol_count];
};

/// Appends a vector's words of `short_table::codes_of`. Returns whether any symbol is escaped.
template <u32 Count>
bool put_codes(column_writer& out, u64 const* words) {
  if constexpr (Count == 2) {
    // Eight exponents nearly always fit in one window, and have no escape.
    u32 const bits = static_cast<u8>(words[0]) + static_cast<u8>(words[1]);
    if (bits <= 8 * (sizeof(window) - 1)) [[likely]] {
      out.put(words[0] >> 8 | words[1] >> 8 << words[0] % 64, bits);
      return false;
    }
  }
  u64 flags = 0;
  GAPLESS_UNROLL
  for (u32 i = 0; i < Count; ++i) {
    flags |= words[i];
    out.put(words[i] >> 8, static_cast<u32>(words[i]));
  }
  return (flags & escape_flag) != 0;
}

template <u32 Width>
[[gnu::flatten]] GAPLESS_AVX512 bool encode_rows(encode_workspace& work, encode_table const& table,
                                                 encoded_tile& tile) {
  constexpr u32 count = symbols<Width>::per_vec;
  u8 taken[tile_vecs * count];
  split_vecs<Width>(work.values(), taken);
  short_table const shortened{table};
  serial_warp::lanes<column_writer> writers;
  for (u32 lane = 0; lane < warp_lanes; ++lane) writers[lane].start(work.columns() + 4 * lane);

  for (u32 row = 0; row < tile_rows; ++row) {
    u8 const* const in_row = taken + row * warp_lanes * count;
    u64 words[warp_lanes * count / 4];
    for (u32 i = 0; i < warp_lanes * count; i += 32)
      _mm512_storeu_si512(words + i / 4, __m512i(shortened.codes_of(in_row + i)));

    for (u32 lane = 0; lane < warp_lanes; ++lane) {
      column_writer& out = writers[lane];
      if (out.has_more_words_than(most_column_words<Width>(row))) return false;
      u32 const first = swizzled_vec(row, lane) % warp_lanes * count;
      if (!put_codes<count / 4>(out, words + first / 4)) [[likely]]
        continue;
      for (u32 i = first; i < first + count; ++i) {
        if ((table.entries[in_row[i]] & escape_flag) != 0) out.put(in_row[i], 8);
      }
    }
  }
  for (column_writer const& out : writers) {
    if (out.position() > max_lane_bits(Width)) return false;
  }
  return finish_huffman<Width>(serial_warp{}, work, tile_vecs, writers, tile);
}

}  // namespace

template <u32 Width>
bool encode_with_avx512(encode_workspace& work, encode_table const& table, encoded_tile& tile) {
  return encode_rows<Width>(work, table, tile);
}

template <u32 Width>
bool decode_with_avx512(decode_workspace& work, lane_lengths const& length,
                        decode_table const& table, row_sink<avx512_warp>& sink) {
  return decode_rows<Width>(work, length, table, sink);
}

template bool encode_with_avx512<1>(encode_workspace&, encode_table const&, encoded_tile&);
template bool encode_with_avx512<2>(encode_workspace&, encode_table const&, encoded_tile&);
template bool encode_with_avx512<4>(encode_workspace&, encode_table const&, encoded_tile&);
template bool decode_with_avx512<1>(decode_workspace&, lane_lengths const&, decode_table const&,
                                    row_sink<avx512_warp>&);
template bool decode_with_avx512<2>(decode_workspace&, lane_lengths const&, decode_table const&,
                                    row_sink<avx512_warp>&);
template bool decode_with_avx512<4>(decode_workspace&, lane_lengths const&, decode_table const&,
                                    row_sink<avx512_warp>&);
template bool decode_with_avx512<8>(decode_workspace&, lane_lengths const&, decode_table const&,
                                    row_sink<avx512_warp>&);

}  // namespace gapless::detail::lossless

#endif
