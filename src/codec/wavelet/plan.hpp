// What the host works out for a batch: its pyramid, and the memory that its passes need.
#pragma once

#include "codec/common/jobs.hpp"
#include "codec/wavelet/passes.hpp"
#include "memory/call_memory.hpp"

namespace gapless::detail::wavelet {

/// The first words of an encoder's scratch. They start at zero and last for the whole frame.
struct alignas(16) frame_progress {
  value_range range;  ///< Under a relative bound.
  u64 batch_start;    ///< Where the latest batch's pages start, from the first page.
  u64 batch_end;
  u64 checksum;
};

/// Offsets are in bytes, from the start of scratch.
struct batch_plan {
  batch_plan(brick_grid const& grid, brick_batch const& bricks, value_kind kind);

  [[nodiscard]] batch_work work_in(u8* scratch, u8* frame, frame_layout const& layout,
                                   fill_set const& fills) const;

  pyramid shape;
  batch_work work{};

  /// The most that its pages can take, with their margin.
  u64 most_page_bytes;

  /// The room that the encoder borrows in the frame's buffer, for slots and inpainted copies. It
  /// starts at the latest offset where this batch's pages could start.
  u64 borrowed_bytes;

  u64 bricks_at = sizeof(frame_progress);
  u64 coefficients_at;
  u64 decoder_bytes;
  u64 page_starts_at;
  u64 sizes_at;  ///< From here on it starts at zero.
  u64 masks_at;
  u64 encoder_bytes;
};

[[nodiscard]] constexpr frame_layout layout_of(brick_grid const& grid, u32 header_bytes) {
  return {header_bytes, grid.bricks, grid.pages};
}

[[nodiscard]] codec_sizes frame_sizes(descriptor const& desc);

/// One allocation of scratch, large enough for any of the requests, which use it one after another.
template <class Request>
u8* scratch_for(std::span<Request const> requests, u64 codec_sizes::* bytes, call_memory& memory) {
  u64 most = 0;
  for (Request const& request : requests) most = max(most, frame_sizes(request.desc).*bytes);
  return static_cast<u8*>(memory.scratch(most));
}

}  // namespace gapless::detail::wavelet
