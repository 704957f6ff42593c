// One launch for any number of arrays: each block finds the job that it belongs to.
#pragma once

#include "core/warp.cuh"

namespace gapless::detail {

/// A kernel parameter. A lone job rides in it, so the common call uploads nothing; more sit in a
/// table on the device, in order of `Job::first_block`.
template <class Job>
struct job_list {
  Job const* table;
  u32 count;
  Job only;

  [[nodiscard]] GAPLESS_INLINE Job at(u32 index) const { return count == 1 ? only : table[index]; }

  /// The last job that starts at or before `block`. A whole warp calls this: 32 probes a step.
  [[nodiscard]] GAPLESS_INLINE u32 index_for(u32 block) const {
    u32 first = 0;
    for (u32 span = count; span > 1;) {
      u32 const step = divide_up(span, warp_lanes);
      u32 const started = gpu_warp::ballot([&](u32 lane) {
        return lane * step < span && table[first + lane * step].first_block <= block;
      });
      u32 const skipped = (count_ones(started) - 1) * step;
      first += skipped;
      span = lesser(step, span - skipped);
    }
    return first;
  }
};

}  // namespace gapless::detail
