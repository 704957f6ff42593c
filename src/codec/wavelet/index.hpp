// Opening an untrusted frame, and finding a payload in it.
#pragma once

#include "codec/common/bit_stream.hpp"
#include "codec/common/jobs.hpp"
#include "codec/wavelet/passes.hpp"

namespace gapless::detail::wavelet {

/// Checks the header, and sets up each brick's state. If there are no bricks, one work item still
/// checks the header.
struct open_bricks {
  using memory = no_memory;

  batch_work work;
  brick_batch bricks;
  expected_frame frame;

  template <class Warp>
  GAPLESS_INLINE errc operator()(Warp warp, memory&, u32 work_index) const {
    parsed_header const header = check_header(warp, frame);
    auto const step = bit_cast<double>(load_u64(frame.bytes + work.layout.step_at()));
    frame_layout const layout = work.layout.in_version(header.version);
    bool const has_index =
        header.fault == errc::ok && header.frame_bytes >= layout.least_frame_bytes();
    bool is_valid = has_index && step >= 0 && step <= common::largest_step(work.kind);
    if (work_index < work.count && !has_index) {
      warp.for_each(1, [&](u32) { work.bricks[work_index] = {.is_skipped = true}; });
    } else if (work_index < work.count) {
      placed_brick const brick = bricks.place(work_index);
      u8 const* const entry = frame.bytes + layout.scaling_at(brick.number);
      common::value_limits const limits =
          layout.version > 1
              ? common::value_limits::at(frame.bytes + layout.limits_at(brick.number))
              : common::value_limits{};
      u64 const fields = load_u64(entry + 8);
      brick_scaling const scaling{load_u64(entry), static_cast<u32>(fields),
                                  static_cast<u32>(fields >> 32)};
      is_valid = is_valid && limits.is_valid() &&
                 (scaling.step_reduction | scaling.step_index) < brick_scaling::field_limit &&
                 common::low_part(scaling.origin, 8 * work.width()) == scaling.origin &&
                 is_finite(runtime_format{work.kind}.widen(scaling.origin));
      warp.for_each(1, [&](u32) {
        work.bricks[work_index] = {
            .values = brick.values,
            .scaling = scaling,
            .limits = limits,
            .step = step,
            .number = brick.number,
            .is_skipped = !is_valid || brick.values.kept_count() == 0,
            .version = layout.version,
            .page_bytes = header.frame_bytes - layout.pages_at() - common::end_margin_bytes};
      });
    }
    return header.fault == errc::ok && !is_valid ? errc::corrupt : header.fault;
  }
};

struct found_payload {
  u8 const* data;
  u32 bytes;
  bool is_valid;  ///< It lies within the frame.
};

template <class Warp>
GAPLESS_INLINE found_payload find_payload(Warp warp, batch_work const& work,
                                          brick_state const& brick, u32 payload) {
  frame_layout const layout = work.layout.in_version(brick.version);
  u8 const* const entry = work.frame + layout.entry_at(brick.number, payload / page_payloads);
  u64 const start = load_u64(entry);
  u64 const mask = load_u64(entry + 8);
  u64 const payload_bit = u64{1} << payload % page_payloads;
  if ((mask & payload_bit) == 0) return {nullptr, 0, true};
  u32 const sizes_bytes = 2 * popcount64(mask);
  if (start > brick.page_bytes || sizes_bytes > brick.page_bytes - start) return {};

  u8 const* const page = work.frame + layout.pages_at() + start;
  u32 const ordinal = popcount64(mask & (payload_bit - 1));
  auto const size_of = [&](u32 i) -> u32 { return page[2 * i] | page[2 * i + 1] << 8; };
  u32 const bytes = size_of(ordinal);
  u32 const offset = sizes_bytes + warp.sum([&](u32 lane) {
    return (lane < ordinal ? size_of(lane) : 0) + (lane + 32 < ordinal ? size_of(lane + 32) : 0);
  });
  return {page + offset, bytes, bytes != 0 && start + offset + bytes <= brick.page_bytes};
}

}  // namespace gapless::detail::wavelet
