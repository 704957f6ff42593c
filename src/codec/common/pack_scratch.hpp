// The scratch of gpu_pack.cuh. Its size is plain arithmetic, which the registry entry states too.
#pragma once

#include "codec/common/interleaving.hpp"
#include "codec/common/pages.hpp"
#include "codec/common/tuning.hpp"
#include "simt/reals.hpp"

namespace gapless::detail::common {

/// A block of `pack_payloads` writes this many bytes of packed payloads at a time.
inline constexpr u32 segment_bytes =
    tuning::pack_threads * tuning::pack_vecs_per_thread * vec_bytes;

/// How many segments the largest frame of this layout has.
constexpr u64 segments_in(paged_layout const& layout) {
  return ceil_div(layout.array_bytes + end_margin_bytes, segment_bytes);
}

struct frame_progress {
  preface first_words;
  value_range range;   ///< Under a relative bound.
  interleaving order;  ///< Under a bound.
  u64 payload_bytes;
  u64 checksum;
  u64 segments_packed;
};

/// The offset of a tile's slot from the first payload, and a count of bytes. The codec's kernel
/// sets the count to the payload's size. `index_pages` replaces it by the sum of the earlier sizes
/// in the page.
struct slot_word {
  static constexpr u32 count_bits = 21;
  static_assert((page_tiles - 1) * tile_cells * sizeof(double) < 1U << count_bits);

  u64 bits;

  static constexpr slot_word of(u64 offset, u32 count) { return {offset << count_bits | count}; }
  [[nodiscard]] constexpr u64 offset() const { return bits >> count_bits; }
  [[nodiscard]] constexpr u32 count() const {
    return static_cast<u32>(bits) & low_bits(count_bits);
  }
};

struct alignas(8) segment_state {
  u32 first_tile;  ///< The one that holds the segment's first byte.
  u32 is_read;
};

struct alignas(8) work_counters {
  u32 tiles;
  u32 pages;
  u32 segments;
};

struct pack_scratch {
  // These start at zero.
  work_counters* counters;
  frame_progress* frames;
  u64* page_states;
  segment_state* segment_states;

  u64* page_starts;
  slot_word* slots;

  u32 tiles;
  u32 pages;
  u32 segments;
};

/// The size of the part of a `pack_scratch` that starts at zero.
constexpr u64 zeroed_scratch_bytes(u64 jobs, u64 pages, u64 segments) {
  return sizeof(work_counters) + jobs * sizeof(frame_progress) + sizeof(u64) * pages +
         sizeof(segment_state) * segments;
}

constexpr u64 scratch_bytes(u64 jobs, u64 tiles, u64 pages, u64 segments) {
  return zeroed_scratch_bytes(jobs, pages, segments) + sizeof(u64) * pages +
         sizeof(slot_word) * tiles;
}

inline codec_sizes paged_sizes(paged_layout const& layout) {
  paged_layout oldest = layout;
  oldest.version = 1;
  return {oldest.frame_bytes(0), layout.max_frame_bytes(),
          scratch_bytes(1, layout.tiles, layout.pages(), segments_in(layout))};
}

}  // namespace gapless::detail::common
