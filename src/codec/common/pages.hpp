// The *paged body* that `lorenzo`, `cosine` and `difference` share (docs/format-bounded.md).
//
//   body := preface       two words, whose meaning is the codec's
//           limits        under a bound, from version 2 of the frame on (limits.hpp)
//           index         for each page of 64 tiles: where its payloads start, and their sizes
//           payloads      whole bytes, end to end
//           4 to 19 zeros so that any payload can be read in aligned words
//
// A payload is never longer than its tile's raw values, and one of just that size holds them.
#pragma once

#include "codec/common/limits.hpp"
#include "codec/common/tile_grid.hpp"
#include "codec/registry.hpp"
#include "simt/unaligned.hpp"

namespace gapless::detail::common {

inline constexpr u32 page_tiles = 64;

/// Until the payloads are packed, a GPU keeps each in a slot this much longer than its raw values.
inline constexpr u32 slot_margin_bytes = 12;

struct preface {
  u64 words[2];
  value_range range;  ///< Of the ordinary values, for a frame that has limits.

  /// The words that the frame has, where the limits follow the preface.
  [[nodiscard]] GAPLESS_INLINE u64 stored_word(u32 index) const {
    value_limits const limits = value_limits::of(range);
    return index < 2 ? words[index] : bit_cast<u64>(index == 2 ? limits.low : limits.high);
  }
};

/// Where the parts of a frame lie. All of it follows from the descriptor and the version.
struct paged_layout {
  u32 header_bytes;
  u32 tiles;
  u64 array_bytes;
  u32 version = 1;  ///< It is 1 for a codec with no bound, whatever the header says.

  /// For a codec whose tiles are those of `grid_for`.
  [[nodiscard]] static paged_layout of(descriptor const& desc, u32 version = 1) {
    return {header_bytes_of(desc), grid_for(desc).tiles, gapless::array_bytes(desc), version};
  }

  [[nodiscard]] constexpr u32 pages() const { return ceil_div(tiles, page_tiles); }
  [[nodiscard]] constexpr u32 tiles_in(u32 page) const {
    return min(page_tiles, tiles - page * page_tiles);
  }
  [[nodiscard]] constexpr u64 preface_at() const { return header_bytes; }
  [[nodiscard]] constexpr u64 limits_at() const { return header_bytes + 16; }
  [[nodiscard]] constexpr u32 words_before_index() const { return version > 1 ? 4 : 2; }
  [[nodiscard]] constexpr u64 page_at(u32 page) const {
    return header_bytes + 8 * words_before_index() + u64{page} * (8 + 2 * page_tiles);
  }
  [[nodiscard]] constexpr u64 size_at(u32 tile) const {
    return page_at(tile / page_tiles) + 8 + 2 * (tile % page_tiles);
  }
  [[nodiscard]] constexpr u64 payloads_at() const {
    return round_up(page_at(0) + 8 * u64{pages()} + 2 * u64{tiles}, vec_bytes);
  }
  [[nodiscard]] constexpr u64 frame_bytes(u64 payload_bytes) const {
    return payloads_at() + round_up(payload_bytes + end_margin_bytes, vec_bytes);
  }

  /// Packing reads up to two vec16s past the last slot.
  [[nodiscard]] constexpr u64 max_frame_bytes() const {
    return frame_bytes(array_bytes + u64{slot_margin_bytes} * tiles + 2 * vec_bytes);
  }
};

/// A frame that is to be written.
struct paged_frame {
  paged_layout layout;
  u8* bytes;    ///< Has room for the largest possible frame.
  u64* length;  ///< Receives the frame's length, unless null.
  stored_descriptor descriptor;

  [[nodiscard]] static paged_frame of(encode_request const& request, paged_layout const& layout) {
    return {layout, request.frame, request.length, store_descriptor(request.desc)};
  }
};

struct payload_place {
  u64 offset;  ///< From the first payload.
  u32 bytes;

  /// Whether it lies in a frame of `frame_bytes`, and is no longer than its tile's raw values.
  [[nodiscard]] constexpr bool is_valid(paged_layout const& layout, u64 frame_bytes,
                                        u32 raw_bytes) const {
    return bytes <= raw_bytes &&
           layout.payloads_at() + offset + bytes + end_margin_bytes <= frame_bytes;
  }
};

/// Finds a tile's payload in an untrusted index.
template <class Warp>
GAPLESS_INLINE payload_place find_payload(Warp warp, u8 const* frame, paged_layout const& layout,
                                          u32 tile) {
  u8 const* const page = frame + layout.page_at(tile / page_tiles);
  u32 const in_page = tile % page_tiles;
  u64 const start = load_u64(page);
  typename Warp::template lanes<u64> sizes;
  warp.each_nosync(
      [&](u32 lane) { sizes[lane] = 4 * lane <= in_page ? load_u64(page + 8 + 8 * lane) : 0; });
  u32 const before = warp.sum([&](u32 lane) {
    u32 sum = 0;
    GAPLESS_UNROLL
    for (u32 i = 0; i < 4; ++i)
      sum += 4 * lane + i < in_page ? static_cast<u16>(sizes[lane] >> 16 * i) : 0;
    return sum;
  });
  constexpr u64 beyond_any_frame = u64{1} << 62;
  return {min(start, beyond_any_frame) + before,
          static_cast<u16>(warp.broadcast(sizes, in_page / 4) >> in_page % 4 * 16)};
}

}  // namespace gapless::detail::common
