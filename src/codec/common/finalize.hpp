// The last step of writing a `wavelet` frame, taken on the device once the frame's length and
// checksum are known.
#pragma once

#include "codec/common/jobs.hpp"
#include "codec/common/scaling.hpp"

namespace gapless::detail::common {

/// Writes the bound, the step, the header and the length. `partial_checksum` covers everything that
/// follows the step.
template <class Warp>
GAPLESS_INLINE void finalize_frame(Warp warp, encode_job const& job, double bound, u64 frame_bytes,
                                   u64 partial_checksum) {
  u32 const bound_at = job.descriptor.header_bytes();
  u32 const step_at = bound_at + 8;
  u64 const scale[] = {bit_cast<u64>(bound), bit_cast<u64>(scale_for(job.kind, bound).step)};
  write_header(warp, job.frame, job.descriptor.words, bound_at, frame_bytes,
               partial_checksum + word_checksum(scale[0], bound_at / 8) +
                   word_checksum(scale[1], step_at / 8),
               latest_frame_version);
  warp.for_each(1, [&](u32) {
    store_u64(job.frame + bound_at, scale[0]);
    store_u64(job.frame + step_at, scale[1]);
    if (job.length != nullptr) *job.length = frame_bytes;
  });
}

}  // namespace gapless::detail::common
