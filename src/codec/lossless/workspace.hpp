// The memory that one warp works in: shared memory on a GPU, the stack on the CPU.
#pragma once

#include "codec/lossless/columns.hpp"
#include "codec/lossless/format.hpp"
#include "core/selection.hpp"

namespace gapless::detail::lossless {

/// The limit on a Huffman payload's side information: a byte for each lane's tail length, and then
/// the tails (huffman.hpp).
inline constexpr u32 max_side_bytes = 1024;

/// A sparse tile's mask has a word for every 32 elements, and two more for every 32 words.
inline constexpr u32 max_mask_words = tile_bytes / 2 / 32;
inline constexpr u32 max_mask_bytes = 4 * max_mask_words + 8 * (max_mask_words / 32);

/// The encoder works in place, to save shared memory. The tile is loaded into `values`. The lanes'
/// bit streams start in `columns`, which gives them a head start, and grow into the rows of
/// `values` that have already been read.
///
///   | columns: head start | values: the tile, later its raw bytes and side information | mask |
struct alignas(vec16) encode_workspace {
  static constexpr u32 head_start_rows = 38;

  u8 bytes[head_start_rows * word_row_bytes + tile_bytes];
  u8 mask[max_mask_bytes];

  GAPLESS_INLINE u8* columns() { return bytes; }
  GAPLESS_INLINE u8* values() { return bytes + head_start_rows * word_row_bytes; }

  /// Space that the columns never reach, for a mode that leaves no raw bytes in `values`.
  GAPLESS_INLINE u8* beyond_columns() { return values() + tile_bytes - max_side_bytes; }
};

/// Locates the three parts of a payload in an encode_workspace. In payload order they are the
/// sparse mask, the front, and the word rows of the columns. The front is whatever the mode stores
/// outside its bit streams, such as raw bytes or a base.
struct encoded_tile {
  index_entry entry;  ///< Complete except for the offset, which the prefix sum supplies.
  u32 mask_bytes = 0;
  u32 front_at = 0;  ///< In `encode_workspace::bytes`.
  u32 front_bytes = 0;
  u32 column_bytes = 0;

  /// Where byte `at` of the payload is, for a multiple of 16.
  [[nodiscard]] GAPLESS_INLINE u8 const* find(encode_workspace const& work, u32 at) const {
    if (at < mask_bytes) return work.mask + at;
    at -= mask_bytes;
    return work.bytes + (at < front_bytes ? front_at + at : at - front_bytes);
  }
};

/// Where a decoded tile goes.
struct tile_target {
  u8* out;                ///< The tile's address if all of it is kept, or else the output's.
  selection const* kept;  ///< Null if all of the tile is kept.
  u64 first_byte;         ///< Of the tile in the array.
  u32 bytes;
  u32 sparse_width;

  /// Whether each decoded vector goes to the output as it is.
  [[nodiscard]] GAPLESS_INLINE bool is_regular() const {
    return kept == nullptr && sparse_width == 1 && bytes == tile_bytes &&
           is_directly_accessible<vec16>(out);
  }
};

/// The decoder stages a payload here, and writes each decoded row straight to the output.
///
///   | payload: raw bytes, then columns | side information, later a ring of two rows | mask |
///
/// In a damaged tile, a lane may read up to 13 word rows past its column before it is clamped. The
/// three parts share one array so that such reads stay in bounds.
struct alignas(vec16) decode_workspace {
  static constexpr u32 ring_bytes = 2 * row_bytes;
  static_assert(ring_bytes >= max_side_bytes && ring_bytes >= max_mask_bytes);

  u8 bytes[tile_bytes + ring_bytes + 4 * max_mask_words + 2 * (max_mask_words + 8)];
  tile_target target;
  static_assert(sizeof bytes >= tile_bytes + 13 * word_row_bytes);

  GAPLESS_INLINE u8* payload() { return bytes; }
  GAPLESS_INLINE u8* side() { return bytes + tile_bytes; }
  GAPLESS_INLINE u8* ring() { return side(); }
  GAPLESS_INLINE u8* mask_word(u32 index) { return ring() + ring_bytes + 4 * index; }

  /// The address of a u16 that counts the elements present before mask word `index`.
  GAPLESS_INLINE u8* present_before(u32 index) { return mask_word(max_mask_words) + 2 * index; }
};

}  // namespace gapless::detail::lossless
