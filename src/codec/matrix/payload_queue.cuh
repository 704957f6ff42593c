// The weights' way into the product kernel: one warp's pipeline of payloads to shared memory.
//
// Lane n % 32 loads and checks the index entry of the warp's turn n. So the warp pays for that once
// in many turns, and a turn gets its entry by a shuffle.
#pragma once

#include "codec/matrix/product_job.hpp"
#include "simt/copy_pipeline.cuh"

namespace gapless::detail::matrix {

template <bool HasHuffman>
class payload_queue {
 public:
  GAPLESS_INLINE payload_queue(product_job const& job, warp_share const& share, u8* shared,
                               u32 warp)
      : job_{job},
        share_{share},
        slots_{reinterpret_cast<payload_slot*>(shared) + warp * job.shape.stages},
        pipeline_{reinterpret_cast<u64*>(shared + job.shared.payload_barriers_at) +
                      warp * job.shape.stages,
                  job.shape.stages, job.allows_bulk} {}

  /// Brings the first payload to L2 while the previous kernel ends. The index may be stale, so an
  /// entry that is not valid is no fault yet. That kernel may still be choosing the experts.
  GAPLESS_INLINE void prefetch() {
    if (job_.experts.count != 0) return;
    load_entries();
    is_damaged = false;
    auto const entry = index_entry::unpack(entry_word());
    gpu_warp::prefetch_range_l2(job_.frame.bytes + entry.offset, entry.bytes);
  }

  GAPLESS_INLINE void start() {
    load_entries();
    GAPLESS_NO_UNROLL
    for (u32 turn = 0; turn < job_.shape.stages; ++turn) request(turn);
  }

  GAPLESS_INLINE void wait() const { pipeline_.wait(); }

  /// The current turn's. It is zero for a margin, and for a tile that is damaged or does not exist.
  [[nodiscard]] GAPLESS_INLINE u64 entry_word() const { return entry_word_of(turn_); }
  [[nodiscard]] GAPLESS_INLINE payload_slot& slot() const { return slots_[pipeline_.stage()]; }

  GAPLESS_INLINE void pop() {
    __syncwarp();  // every lane has read the slot that is about to be refilled
    request(turn_ + job_.shape.stages);
    if (++turn_ % (warp_lanes / 2) == 0) load_entries();
  }

  bool is_damaged = false;  ///< As far as this lane has seen.

 private:
  [[nodiscard]] GAPLESS_INLINE u64 entry_word_of(u32 turn) const {
    return gpu_warp::broadcast(words_, turn % warp_lanes);
  }

  /// Those of the 32 turns from the current one.
  GAPLESS_INLINE void load_entries() {
    words_.own = 0;
    if (share_.turns == 0) return;
    u32 const turn = turn_ + (gpu_warp::lane() - turn_) % warp_lanes;
    u32 const panel = blockIdx.x + turn / share_.turns * gridDim.x;
    u32 const strip = share_.strip(job_, panel);
    u32 const across = share_.first_tile + turn % share_.turns * job_.shape.column_warps;
    u64 const matrix = job_.matrix_of(blockIdx.z);
    u64 const strips = job_.layout.full_strips();
    if (strip >= strips || across == job_.strip_tiles || matrix >= job_.layout.matrices) return;
    u64 const word = __ldcg(reinterpret_cast<u64 const*>(
        job_.frame.bytes +
        job_.layout.entry_at((matrix * strips + strip) * job_.strip_tiles + across)));
    u64 const frame_bytes = __ldcg(reinterpret_cast<u64 const*>(job_.frame.bytes) + length_word);
    if (is_valid(index_entry::unpack(word), job_.layout.steps_in(across), HasHuffman,
                 {job_.frame.least_bytes, min(frame_bytes, job_.frame.capacity)})) {
      words_.own = word;
    } else {
      is_damaged = true;
    }
  }

  /// Starts to fill the current stage.
  GAPLESS_INLINE void request(u32 turn) {
    auto const entry = index_entry::unpack(entry_word_of(turn));
    if (entry.is_coded())
      pipeline_.copy(slot().bytes, job_.frame.bytes + entry.offset, entry.bytes);
    pipeline_.commit();
  }

  product_job const& job_;
  warp_share const& share_;
  payload_slot* slots_;
  copy_pipeline pipeline_;
  gpu_warp::lanes<u64> words_{};
  u32 turn_ = 0;
};

}  // namespace gapless::detail::matrix
