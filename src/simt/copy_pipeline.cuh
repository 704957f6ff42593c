// One warp's multi-stage pipeline of asynchronous copies from global to shared memory.
//
// On sm_90 a single lane issues each copy as cp.async.bulk, and the stage's mbarrier counts the
// bytes as they arrive. Elsewhere all lanes issue cp.async, and a stage is a commit group.
//
// Invariants
//   - The whole warp calls every member, with the same arguments.
//   - Stages are filled and awaited in turn, round and round. Once all have been committed, each
//     `wait` is followed by one `commit`, even if there is nothing to copy.
//   - On either path a `commit` makes one cp.async group, so other users can count groups.
//   - Addresses and sizes are multiples of 16.
#pragma once

#include <cuda_pipeline.h>

#include "simt/mbarrier.cuh"
#include "simt/warp.cuh"

namespace gapless::detail {

#if __CUDA_ARCH__ >= 900
inline constexpr bool has_bulk_copies = true;
#else
inline constexpr bool has_bulk_copies = false;
#endif

/// One thread's cp.async of 16 bytes, of which the first `bytes` are read and the rest are zeros.
/// It needs sm_80 or later.
GAPLESS_INLINE void cp_async_zero_fill([[maybe_unused]] void* to, [[maybe_unused]] void const* from,
                                       [[maybe_unused]] u32 bytes) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(bytes)
               : "memory");
#else
  __trap();
#endif
}

class copy_pipeline {
 public:
  /// `barriers` is in shared memory, and has one for each stage.
  GAPLESS_INLINE copy_pipeline(u64* barriers, u32 stages, bool allows_bulk)
      : barriers_{shared_address(barriers)},
        stages_{stages},
        is_bulk_{has_bulk_copies && allows_bulk} {
    if constexpr (has_bulk_copies) {
      if (gpu_warp::lane() < stages) barriers_[gpu_warp::lane()].init(1);
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      __syncwarp();
    }
  }

  /// The one to wait for, and then to fill again.
  [[nodiscard]] GAPLESS_INLINE u32 stage() const { return stage_; }

  /// Adds a copy to the current stage.
  GAPLESS_INLINE void copy(u8* to, u8 const* from, u32 bytes) {
    if (!is_bulk_) {
      GAPLESS_NO_UNROLL
      for (u32 at = gpu_warp::lane() * vec_bytes; at < bytes; at += warp_lanes * vec_bytes)
        __pipeline_memcpy_async(to + at, from + at, vec_bytes);
    } else if constexpr (has_bulk_copies) {
      uncommitted_bytes_ += bytes;
      if (gpu_warp::lane() != 0) return;
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, "
          "[%3];" ::"r"(shared_address(to)),
          "l"(from), "r"(bytes), "r"(barriers_[stage_].address)
          : "memory");
    }
  }

  /// A phase of the barrier cannot end before this arrival, even if the bytes are already there.
  GAPLESS_INLINE void commit() {
    __pipeline_commit();
    if constexpr (has_bulk_copies) {
      if (is_bulk_ && gpu_warp::lane() == 0) barriers_[stage_].arrive_expecting(uncommitted_bytes_);
      uncommitted_bytes_ = 0;
    }
    if (++stage_ != stages_) return;
    stage_ = 0;
    parity_ ^= 1;
  }

  /// Waits for what was last committed to the current stage.
  GAPLESS_INLINE void wait() const {
    if (!is_bulk_) {
      __pipeline_wait_prior(stages_ == 1 ? 0 : 1);
      __syncwarp();
    } else if constexpr (has_bulk_copies) {
      barriers_[stage_].wait(parity_);
    }
  }

 private:
  mbarrier barriers_;
  u32 stages_;
  bool is_bulk_;
  u32 stage_ = 0;
  u32 parity_ = 1;  ///< Of the phase to wait for. It turns 0 when the first round is committed.
  u32 uncommitted_bytes_ = 0;
};

}  // namespace gapless::detail
