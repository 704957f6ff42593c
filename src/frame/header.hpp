// A frame's header (docs/format.md, "The frame"), as 64-bit words:
//
//   0   magic, format version, header length
//   1   frame length
//   2   checksum of the body
//   3   checksum of the header's other words
//   4.. the descriptor: codec, dtype, rank, flags, chunk size; the extents; for a bounded codec,
//       the bound and the fill values; zeros up to a multiple of 16 bytes
//
// A header has at most 32 words, so a warp reads or writes it with one word per lane. A kernel
// compares it with the caller's descriptor through a 64-bit digest, and so needs no copy of the
// shape.
#pragma once

#include "frame/checksum.hpp"
#include "gapless/descriptor.hpp"
#include "gapless/error.hpp"
#include "simt/unaligned.hpp"
#include "simt/warp.hpp"

namespace gapless::detail {

inline constexpr u32 frame_magic = 0x46504789;  // "\x89GPF"

/// Version 2 changed only the bodies of the bounded codecs, so the other codecs still write 1.
inline constexpr u32 latest_frame_version = 2;

inline constexpr u32 length_word = 1;
inline constexpr u32 body_checksum_word = 2;
inline constexpr u32 header_checksum_word = 3;
inline constexpr u32 first_descriptor_word = 4;
inline constexpr u32 min_header_bytes = 48;
inline constexpr u32 max_header_bytes = 8 * warp_lanes;

/// A descriptor as a header stores it.
struct stored_descriptor {
  u64 words[round_up<std::size_t>(2 + shape::max_rank + max_fill_values, 2)];
  u32 count;

  [[nodiscard]] constexpr u32 header_bytes() const { return 8 * (first_descriptor_word + count); }

  /// The descriptor's part of the header's checksum.
  [[nodiscard]] constexpr u64 digest() const {
    u64 sum = 0;
    for (u32 i = 0; i < count; ++i) sum += word_checksum(words[i], first_descriptor_word + i);
    return sum;
  }
};

struct parsed_header {
  errc fault;  ///< Unless this is `ok`, the rest means nothing.
  u32 version;
  u32 header_bytes;
  u64 frame_bytes;
  u64 checksum;
  u64 digest;
};

/// Reads the header of an untrusted frame, touching at most `capacity` bytes.
template <class Warp>
GAPLESS_INLINE parsed_header parse_header(Warp warp, u8 const* frame, u64 capacity) {
  auto const word = [&](u32 i) { return 8 * i + 8 <= capacity ? load_u64(frame + 8 * i) : 0; };
  typename Warp::template lanes<u64> lane_checksum;
  warp.each([&](u32 lane) { lane_checksum[lane] = word_checksum(word(lane), lane); });
  u64 const first = word(0);
  u64 const stated_check = word(header_checksum_word);

  parsed_header header{
      errc::ok,          static_cast<u16>(first >> 32), static_cast<u32>(first >> 48),
      word(length_word), word(body_checksum_word),      0};
  u32 const words = header.header_bytes / 8;
  header.digest = warp.sum([&](u32 lane) {
    return lane >= first_descriptor_word && lane < words ? lane_checksum[lane] : 0;
  });
  u64 const check = header.digest + word_checksum(first, 0) +
                    word_checksum(header.frame_bytes, length_word) +
                    word_checksum(header.checksum, body_checksum_word);
  bool const sizes_hold = header.header_bytes >= min_header_bytes &&
                          header.header_bytes <= max_header_bytes &&
                          (header.header_bytes | header.frame_bytes) % vec_bytes == 0 &&
                          header.frame_bytes >= header.header_bytes;

  if (capacity >= 8 && static_cast<u32>(first) != frame_magic) {
    header.fault = errc::not_gapless_data;
  } else if (capacity >= 8 && (header.version == 0 || header.version > latest_frame_version)) {
    header.fault = errc::unsupported_format;
  } else if (capacity < min_header_bytes || (sizes_hold && capacity < header.header_bytes)) {
    header.fault = errc::truncated;
  } else if (!sizes_hold || check != stated_check) {
    header.fault = errc::corrupt;
  }
  return header;
}

/// An untrusted frame, and what the caller's descriptor says it should be.
struct expected_frame {
  u8 const* bytes;
  u64 capacity;  ///< At least `least_bytes`, which the host has checked.
  u64 digest;
  u64 least_bytes;  ///< Header, tables and index: the part whose size the descriptor fixes.
  u32 header_bytes;
  u32 owner;  ///< The number of the compressed_array that a fault is reported for, or 0.
};

/// Parses the header, and compares it with what the caller expects. The caller reports the result's
/// `fault`. If that is `ok`, the first `frame_bytes` can be read, and those are at least
/// `least_bytes`.
template <class Warp>
[[nodiscard]] GAPLESS_INLINE parsed_header check_header(Warp warp, expected_frame const& frame) {
  parsed_header header = parse_header(warp, frame.bytes, frame.capacity);
  if (header.fault != errc::ok) return header;
  if (header.digest != frame.digest || header.header_bytes != frame.header_bytes) {
    header.fault = errc::descriptor_mismatch;
  } else if (header.frame_bytes > frame.capacity) {
    header.fault = errc::truncated;
  } else if (header.frame_bytes < frame.least_bytes) {
    header.fault = errc::corrupt;
  }
  return header;
}

/// The last step of writing a frame. `descriptor_words` are those of a `stored_descriptor`.
template <class Warp>
GAPLESS_INLINE void write_header(Warp warp, u8* frame, u64 const* descriptor_words,
                                 u32 header_bytes, u64 frame_bytes, u64 checksum, u32 version = 1) {
  u32 const words = header_bytes / 8;
  auto const word = [&](u32 i) -> u64 {
    switch (i) {
      case 0: return join_words(frame_magic, header_bytes << 16 | version);
      case length_word: return frame_bytes;
      case body_checksum_word: return checksum;
      default: return descriptor_words[i - first_descriptor_word];
    }
  };
  u64 const check = warp.sum([&](u32 i) {
    return i < words && i != header_checksum_word ? word_checksum(word(i), i) : 0;
  });
  warp.for_each(
      words, [&](u32 i) { store_u64(frame + 8 * i, i == header_checksum_word ? check : word(i)); });
}

}  // namespace gapless::detail
