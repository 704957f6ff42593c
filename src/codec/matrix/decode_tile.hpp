// Decoding a tile into registers, on either back end. Each lane decodes its own fragments and needs
// nothing from the others.
//
// Invariants
//   - The entry has passed `is_valid`, and a coded payload is in a slot of `max_coded_bytes`.
//   - No read leaves that slot, whatever the payload holds. A lane whose codes run past their end
//     says so in `is_within_payload`, so bytes that are not the payload's never pass for a result.
//   - Fragments hold the true values, outliers too. A product therefore treats infinities and NaNs
//     as one of plain weights would.
#pragma once

#include "codec/matrix/fragment.hpp"
#include "codec/matrix/huffman_code.hpp"

namespace gapless::detail::matrix {

/// The mode of nearly every tile of trained weights.
template <bool HasHuffman>
inline constexpr tile_mode usual_mode = HasHuffman ? tile_mode::huffman : tile_mode::fixed;

/// Where a warp stages a coded payload.
struct alignas(16) payload_slot {
  u8 bytes[max_coded_bytes];
};

/// One lane's bit stream. `low` and `high` are the two words that hold its next 24 bits, which
/// start 2 bits before the next code. Masking them gives the byte offset of a table entry with no
/// shift.
class code_reader {
 public:
  code_reader() = default;

  GAPLESS_INLINE code_reader(u8 const* payload, u32 first_bit)
      : next_{payload + (first_bit - 2) / 32 * 4 + 8},
        low_{load<u32>(next_ - 8)},
        high_{load<u32>(next_ - 4)},
        position_{(first_bit - 2) % 32} {}

  /// The table's entries for the next two symbols.
  GAPLESS_INLINE void read(decode_table const& table, u32& first, u32& second) {
    constexpr u32 entry_offsets = sizeof table - 4;
    auto const* const entries = reinterpret_cast<u8 const*>(&table);
    u32 const window = funnel_shift_right(low_, high_, position_);
    first = load<u32>(entries + (window & entry_offsets));
    second = load<u32>(entries + (funnel_shift_right(window, 0, first) & entry_offsets));
    position_ = position_ % 32 + first + second;  // only the low 6 bits mean anything
    if ((position_ & 32) == 0) return;
    low_ = high_;
    high_ = load<u32>(next_);
    next_ += 4;
  }

  [[nodiscard]] GAPLESS_INLINE u32 next_bit(u8 const* payload) const {
    return 8 * static_cast<u32>(next_ - 8 - payload) + position_ % 32 + 2;
  }

 private:
  u8 const* next_ = nullptr;
  u32 low_ = 0;
  u32 high_ = 0;
  u32 position_ = 0;
};

/// One lane's decoder of a fixed or Huffman tile. `HasHuffman` leaves the second out of a kernel.
template <bool HasHuffman>
class tile_decoder {
 public:
  GAPLESS_INLINE tile_decoder(payload_slot const& slot, index_entry const& entry, u32 steps,
                              u32 lane)
      : payload_{slot.bytes},
        exponents_at_{steps * mantissa_step_bytes},
        outliers_at_{entry.bytes - 4 * entry.outliers},
        outliers_{entry.outliers},
        bases_{in_both_halves(entry.base << 7)},
        lane_{lane},
        is_huffman_{HasHuffman && entry.mode == tile_mode::huffman} {
    if (!is_huffman_) return;
    u32 const first_bit = 8 * exponents_at_ + load<u16>(payload_ + exponents_at_ + 2 * lane);
    is_start_valid_ = first_bit <= last_first_bit;
    codes_ = code_reader{payload_, min(first_bit, last_first_bit)};
  }

  /// Steps must be taken in order.
  [[nodiscard]] GAPLESS_INLINE fragment decode(u32 step, decode_table const& table) {
    fragment values;
    if (HasHuffman && is_huffman_) {
      GAPLESS_UNROLL
      for (vec16& vec : values.vecs) {
        codes_.read(table, vec.word[0], vec.word[1]);
        codes_.read(table, vec.word[2], vec.word[3]);
        GAPLESS_UNROLL
        for (u32& pair : vec.word) pair += bases_;
      }
    } else {
      auto const offsets =
          load<vec16>(payload_ + exponents_at_ + step * fixed_step_bytes + lane_ * vec_bytes);
      GAPLESS_UNROLL
      for (u32 vec = 0; vec < fragment_vecs; ++vec) {
        GAPLESS_UNROLL
        for (u32 i = 0; i < 4; ++i)
          values.vecs[vec].word[i] = (offsets.word[vec] >> 4 * i & offset_bits) * 128 + bases_;
      }
    }
    add_mantissas(values, step);
    if (outliers_ != 0) [[unlikely]]
      restore_outliers(values, step);
    return values;
  }

  /// Call this after the last step.
  [[nodiscard]] GAPLESS_INLINE bool is_within_payload() const {
    return !(HasHuffman && is_huffman_) ||
           (is_start_valid_ && codes_.next_bit(payload_) <= 8 * outliers_at_);
  }

  /// From a later bit than this, the longest codes and the reader's look-ahead could leave the
  /// slot.
  static constexpr u32 last_first_bit =
      8 * max_coded_bytes - tile_steps * 4 * fragment_vecs * max_code_bits - 64;

 private:
  GAPLESS_INLINE void add_mantissas(fragment& values, u32 step) const {
    GAPLESS_UNROLL
    for (u32 half = 0; half < 2; ++half) {
      auto const mantissas = load<vec16>(payload_ + step * mantissa_step_bytes +
                                         (half * warp_lanes + lane_) * vec_bytes);
      GAPLESS_UNROLL
      for (u32 i = 0; i < 4; ++i) {
        u32* const pairs = values.vecs[2 * half + i / 2].word + i % 2 * 2;
        u32 const bits = mantissas.word[i];
        pairs[0] = bit_select<mantissa_bits>(bits, pairs[0]);
        pairs[1] = bit_select<mantissa_bits>(funnel_shift_left(bits, bits, 8), pairs[1]);
      }
    }
  }

  /// Every lane reads the whole list. A register cannot be indexed, so each is offered the value.
  GAPLESS_INLINE void restore_outliers(fragment& values, u32 step) const {
    GAPLESS_NO_UNROLL
    for (u32 i = 0; i < outliers_; ++i) {
      auto const outlier = load<u32>(payload_ + outliers_at_ + 4 * i);
      auto const position = outlier_position::unpack(outlier >> 16);
      if (position.step != step || position.lane != lane_) continue;
      u32 const half_bits = 0xFFFFU << 16 * position.half;
      u32 const value = outlier << 16 * position.half & half_bits;
      GAPLESS_UNROLL
      for (u32 pair = 0; pair < 4 * fragment_vecs; ++pair) {
        u32& word = values.vecs[pair / 4].word[pair % 4];
        word = pair == position.pair ? (word & ~half_bits) | value : word;
      }
    }
  }

  u8 const* payload_ = nullptr;
  u32 exponents_at_ = 0;
  u32 outliers_at_ = 0;
  u32 outliers_ = 0;
  u32 bases_ = 0;
  u32 lane_ = 0;
  bool is_huffman_ = false;
  bool is_start_valid_ = true;
  code_reader codes_;
};

/// The plain values of a tile whose mode is raw.
GAPLESS_INLINE plain_tile raw_tile(u8 const* frame, index_entry const& entry, u32 steps) {
  return {reinterpret_cast<u16 const*>(frame + entry.offset), steps * step_columns, strip_rows,
          steps * step_columns};
}

/// The part of a matrix's margins that lies in a strip, so many tiles along it. After its last tile
/// comes the right margin.
GAPLESS_INLINE plain_tile margin_tile(u8 const* frame, frame_layout const& layout, u64 matrix,
                                      u64 strip, u64 across) {
  auto const* const margins =
      reinterpret_cast<u16 const*>(frame + layout.margins_at()) + matrix * layout.margin_values();
  bool const is_right = across == layout.strip_tiles();
  u32 const columns = is_right ? layout.right_margin() : layout.steps_in(across) * step_columns;
  if (strip < layout.full_strips())
    return {margins + strip * strip_rows * columns, columns, strip_rows, columns};
  u64 const first_column = is_right ? layout.tiled_columns() : across * tile_columns;
  return {margins + layout.right_margin_values() + first_column, layout.columns,
          layout.bottom_margin(), columns};
}

}  // namespace gapless::detail::matrix
