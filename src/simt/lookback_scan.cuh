// Decoupled look-back prefix sum (Merrill and Garland, "Single-pass Parallel Prefix Scan with
// Decoupled Look-back", 2016), with one tile per warp. It turns compressed tile sizes into offsets
// in the frame, in the same kernel that compresses the tiles.
//
// Each tile has one 64-bit status word in global memory:
//
//   0                        not ready
//   aggregate_ready | size   the tile's own size
//   prefix_ready | sum       the inclusive prefix: its size plus those of all earlier tiles
//
// To look back, a warp adds up its predecessors' aggregates until it meets an inclusive prefix.
// Publishing and looking back are separate calls, so that a warp can code another tile in between.
//
// Invariants
//   - Offsets depend on the sizes alone, never on which warp ran first.
//   - The flag and the value share one word, so relaxed atomics suffice.
//   - The status words are zeroed on the stream before the scan starts, so a graph can replay it.
//   - The caller guarantees forward progress. Warps take tiles from an atomic counter, or
//     one each in the order in which blocks start, so every earlier tile belongs to a warp that is
//     running. A warp looks back only from a tile that precedes all those whose aggregates it has
//     yet to publish. The scan therefore finishes however few blocks are resident.
#pragma once

#include <cuda/atomic>

#include "simt/warp.cuh"

namespace gapless::detail {

/// A whole warp calls each member.
class lookback_scan {
 public:
  GAPLESS_INLINE explicit lookback_scan(u64* states) : states_{states} {}

  GAPLESS_INLINE void publish_aggregate(u32 tile, u32 bytes) const {
    publish(tile, aggregate_ready | bytes);
  }

  /// Returns the sum of the sizes of all earlier tiles, in every lane, and publishes this tile's
  /// inclusive prefix. `bytes` is this tile's size.
  GAPLESS_INLINE u64 exclusive_prefix(u32 tile, u32 bytes) const {
    u64 const before = look_back(tile);
    publish(tile, prefix_ready | (before + bytes));
    return before;
  }

 private:
  static constexpr u64 aggregate_ready = u64{1} << 62;
  static constexpr u64 prefix_ready = u64{1} << 63;

  /// A window is 32 status words, one per lane. More than 32 tiles finish during one round trip to
  /// L2, so several windows are loaded at once.
  static constexpr u32 windows = 4;

  GAPLESS_INLINE cuda::atomic_ref<u64, cuda::thread_scope_device> state(u32 tile) const {
    return cuda::atomic_ref<u64, cuda::thread_scope_device>{states_[tile]};
  }

  GAPLESS_INLINE void publish(u32 tile, u64 value) const {
    if (gpu_warp::lane() == 0) state(tile).store(value, cuda::memory_order_relaxed);
  }

  GAPLESS_INLINE u64 look_back(u32 tile) const {
    u32 const lane = gpu_warp::lane();
    auto const behind = [&](u32 distance) {  // the prefix before the first tile is 0
      return distance > tile ? prefix_ready
                             : state(tile - distance).load(cuda::memory_order_relaxed);
    };

    u64 lane_sum = 0;
    for (u32 nearest = 1;; nearest += windows * warp_lanes) {
      u64 status[windows];
      GAPLESS_UNROLL
      for (u32 w = 0; w < windows; ++w) status[w] = behind(nearest + w * warp_lanes + lane);

      GAPLESS_UNROLL
      for (u32 w = 0; w < windows; ++w) {
        u32 prefix_lanes = 0;
        u32 needed = 0;  // the lanes up to the nearest prefix, or all if there is none
        while (true) {
          prefix_lanes = gpu_warp::ballot([&](u32) { return status[w] >= prefix_ready; });
          needed = prefix_lanes ^ (prefix_lanes - 1);
          if ((gpu_warp::ballot([&](u32) { return status[w] == 0; }) & needed) == 0) break;
          __nanosleep(200);
          status[w] = behind(nearest + w * warp_lanes + lane);
        }
        if ((needed >> lane & 1) != 0) lane_sum += status[w] % aggregate_ready;
        if (prefix_lanes != 0) return gpu_warp::sum([&](u32) { return lane_sum; });
      }
    }
  }

  u64* states_;
};

}  // namespace gapless::detail
