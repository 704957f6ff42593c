// Writing paged bodies (pages.hpp) on a GPU: what a codec's encoding kernel leaves for the two
// kernels that finish its frames.
//
// A payload's size is known only once it is written, and scratch for all payloads would be as large
// as the array. So each is written to a *slot* in the frame's own buffer, about where its raw
// values would lie, and the payloads are then packed towards the front.
#pragma once

#include <span>
#include <vector>

#include "codec/common/pack_scratch.hpp"
#include "simt/job_list.cuh"

namespace gapless::detail::common {

/// A slot starts where the tile's raw values would, plus `slot_margin_bytes` for each earlier tile,
/// rounded up to 8. Slots therefore never overlap, and no tile needs another's size.
class tile_slot {
 public:
  GAPLESS_INLINE tile_slot(u8* frame, paged_layout const& layout, u32 tile, u64 raw_bytes_before)
      : payloads_{frame + layout.payloads_at()},
        offset_{raw_bytes_before + u64{slot_margin_bytes} * tile} {
    offset_ += (0 - reinterpret_cast<std::uintptr_t>(payloads_ + offset_)) % 8;
    assume_global(payloads_);
  }

  /// Can hold the tile's raw values, rounded up to 4.
  [[nodiscard]] GAPLESS_INLINE u8* room() const { return payloads_ + offset_; }

  /// The whole warp calls this. `work_index` counts the tiles of all the batch's frames.
  GAPLESS_INLINE void record(pack_scratch const& scratch, u32 work_index, u32 bytes) const {
    if (gpu_warp::lane() == 0) scratch.slots[work_index] = slot_word::of(offset_, bytes);
  }

 private:
  u8* payloads_;
  u64 offset_;
};

/// A frame, and its share of the batch's tiles, pages and segments.
struct pack_job {
  paged_frame frame;
  u32 first_tile;
  u32 first_page;
  u32 first_segment;
  u32 end_segment;
};

template <class Job>
std::vector<paged_frame> outputs_of(std::span<Job const> jobs) {
  std::vector<paged_frame> frames;
  frames.reserve(jobs.size());
  for (Job const& job : jobs) frames.push_back(job.output());
  return frames;
}

/// One batch. Between its construction and `finish`, a kernel of the codec's fills each tile's slot
/// and each frame's preface. It may call `pdl_trigger` only once it has waited for its predecessor.
class gpu_packing {
 public:
  /// Loads the kernels onto a GPU.
  static void load(int ordinal);

  /// Takes the scratch, and enqueues the clearing of the part that needs it.
  gpu_packing(std::span<paged_frame const> frames, codec_call const& call);

  [[nodiscard]] pack_scratch const& scratch() const { return scratch_; }

  /// Enqueues the kernels that write each frame's index, pack its payloads and write its header.
  void finish() const;

 private:
  codec_call const& call_;
  pack_scratch scratch_{};
  job_list<pack_job> jobs_{};
};

}  // namespace gapless::detail::common
