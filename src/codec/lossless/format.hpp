// The body of a lossless frame (docs/format.md, "The lossless codec").
//
//   body := code book   144 bytes; absent for an array under 512 bytes
//           index       one 64-bit word per tile: where its payload is and how it is coded
//           dictionary  if the code book's value map has one
//           payloads    one per tile, each a multiple of 16 bytes
//
// A tile is 8 KiB of the array's bytes, seen as 16 rows of 32 vectors of 16 bytes. Each lane of a
// warp takes one vector of every row, so a row is one coalesced access. The dtype plays no part:
// the encoder infers element widths from the data, so the same bytes always give the same body.
#pragma once

#include "simt/warp.hpp"

namespace gapless::detail::lossless {

inline constexpr u32 row_bytes = warp_lanes * vec_bytes;
inline constexpr u32 tile_rows = 16;
inline constexpr u32 tile_bytes = tile_rows * row_bytes;
inline constexpr u32 tile_vecs = tile_bytes / vec_bytes;

inline constexpr u32 code_book_bytes = 144;
inline constexpr u32 min_bytes_for_code_book = 512;

enum class tile_mode : u8 {
  raw = 0,
  constant = 1,  ///< One 16-byte vector, repeated.
  huffman = 2,   ///< One byte of each element is Huffman coded, and the rest are stored raw.
  packed = 3,    ///< Bit packing: the low bits of each element.
  offset = 4,    ///< Frame-of-reference bit packing: the low bits of element - base.
  delta = 5,     ///< Delta coding: the low bits of element - previous element - base.
  patched = 6,   ///< Bit packing with exceptions, of the integers that a value map gives.
};

/// Where the parts of a frame lie. All of it follows from the descriptor.
struct frame_layout {
  u32 header_bytes;
  u64 array_bytes;

  [[nodiscard]] constexpr bool has_code_book() const {
    return array_bytes >= min_bytes_for_code_book;
  }
  [[nodiscard]] constexpr u64 tiles() const { return ceil_div(array_bytes, tile_bytes); }
  [[nodiscard]] constexpr u32 bytes_in(u64 tile) const {
    return static_cast<u32>(min<u64>(tile_bytes, array_bytes - tile * tile_bytes));
  }
  [[nodiscard]] constexpr u64 map_at() const { return header_bytes + 8; }
  [[nodiscard]] constexpr u64 entry_at(u64 tile) const {
    return header_bytes + (has_code_book() ? code_book_bytes : 0) + 8 * tile;
  }
  [[nodiscard]] constexpr u64 payloads_at() const { return round_up(entry_at(tiles()), vec_bytes); }

  /// No payload is longer than its tile, and a dictionary is paid for (map_planner.hpp).
  [[nodiscard]] constexpr u64 max_frame_bytes() const {
    return payloads_at() + round_up(array_bytes, vec_bytes);
  }
};

struct index_entry {
  u64 offset = 0;  ///< Of the payload, from the start of the frame.
  u32 bytes = 0;   ///< Of the payload.
  tile_mode mode = tile_mode::raw;

  /// If it is 2, 4 or 8, elements of this width are left out: zeros, or in `patched` repeats.
  u32 sparse_width = 1;

  u32 width = 1;  ///< Of an element, in the four bit-packed modes.
  u32 count = 0;  ///< Bits per element if bit-packed; full word rows in `huffman`.

  static constexpr u64 max_offset = u64{1} << 43;

  /// An empty payload gets the offset of the first payload, so that its tile needs no look-back.
  constexpr void set_offset(u64 payload_offset, frame_layout layout) {
    offset = bytes == 0 ? layout.payloads_at() : payload_offset;
  }

  [[nodiscard]] constexpr u64 pack() const {
    auto const log2 = [](u32 power) { return u64{power / 2 - power / 8}; };
    return offset / vec_bytes | u64{bytes / vec_bytes} << 39 | static_cast<u64>(mode) << 49 |
           log2(sparse_width) << 53 | log2(width) << 55 | u64{count} << 57;
  }

  [[nodiscard]] static constexpr index_entry unpack(u64 word) {
    return {word * vec_bytes % max_offset,
            static_cast<u32>(word >> 39 & 1023) * vec_bytes,
            static_cast<tile_mode>(word >> 49 & 15),
            1U << (word >> 53 & 3),
            1U << (word >> 55 & 3),
            static_cast<u32>(word >> 57)};
  }
};

}  // namespace gapless::detail::lossless
