// The look-back scan that places tiles in one pass over the input.
//
// Each block publishes the size of its group of tiles, sums its predecessors' sizes back to one
// that already knows its end, and then publishes its own end. Offsets therefore depend on the data
// alone, never on which block ran first.
//
// Invariants
//   - A state is one word, so relaxed atomics suffice: nothing else is published with it.
//   - States are zeroed on the stream before the kernel starts, so a graph can replay it.
//   - A block waits only for lower-numbered ones, and a GPU starts blocks in order. CUB's device
//     scan rests on the same fact.
#pragma once

#include <cuda/atomic>

#include "core/warp.cuh"

namespace gapless::detail {

class placement_scan {
 public:
  GAPLESS_INLINE placement_scan(u64* states, u32 group) : states_{states}, group_{group} {}

  /// One warp calls this. Returns the sum of `bytes` over all earlier groups, in every lane.
  GAPLESS_INLINE u64 bytes_before(u32 bytes) const {
    if (group_ > 0) publish(has_size | bytes);
    u64 const before = group_ > 0 ? look_back() : 0;
    publish(has_end | (before + bytes));
    return before;
  }

 private:
  static constexpr u64 has_size = u64{1} << 62;
  static constexpr u64 has_end = u64{1} << 63;

  /// Blocks finish faster than 32 to a trip to L2, so several windows are read at once.
  static constexpr u32 windows = 2;

  GAPLESS_INLINE cuda::atomic_ref<u64, cuda::thread_scope_device> state(u32 group) const {
    return cuda::atomic_ref<u64, cuda::thread_scope_device>{states_[group]};
  }

  GAPLESS_INLINE void publish(u64 value) const {
    if (gpu_warp::lane() == 0) state(group_).store(value, cuda::memory_order_relaxed);
  }

  /// The state `distance` groups back. Before the first group lies an end of 0.
  GAPLESS_INLINE u64 behind(u32 distance) const {
    return distance > group_ ? has_end : state(group_ - distance).load(cuda::memory_order_relaxed);
  }

  GAPLESS_INLINE u64 look_back() const {
    u32 const lane = gpu_warp::lane();
    u64 own = 0;
    for (u32 nearest = 1;; nearest += windows * warp_lanes) {
      u64 seen[windows];
      GAPLESS_UNROLL
      for (u32 w = 0; w < windows; ++w) seen[w] = behind(nearest + w * warp_lanes + lane);

      GAPLESS_UNROLL
      for (u32 w = 0; w < windows; ++w) {
        u32 ends = 0;
        u32 needed = 0;  // the lanes up to the nearest end, or all if there is none
        while (true) {
          ends = gpu_warp::ballot([&](u32) { return seen[w] >= has_end; });
          needed = ends ^ (ends - 1);
          if ((gpu_warp::ballot([&](u32) { return seen[w] == 0; }) & needed) == 0) break;
          __nanosleep(100);
          seen[w] = behind(nearest + w * warp_lanes + lane);
        }
        if ((needed >> lane & 1) != 0) own += seen[w] % has_size;
        if (ends != 0) return gpu_warp::sum([&](u32) { return own; });
      }
    }
  }

  u64* states_;
  u32 group_;
};

}  // namespace gapless::detail
