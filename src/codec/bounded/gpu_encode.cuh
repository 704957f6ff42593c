// The main kernel of the `lorenzo` and `cosine` encoder.
//
// `encode_tiles` is a persistent kernel. Each warp encodes one tile at a time in its own shared
// memory (encode_tile.hpp), and writes the payload to the tile's *slot* in the frame's buffer. The
// kernels of common/gpu_pack.cu then write the index and close the gaps between the payloads.
//
// The code of the two paths together is far larger than the instruction cache. So a block first
// takes the fast path for as long as there are tiles, and puts off those that do not suit it. All
// of its warps then take the general path in step.
//
// There is one kernel for the formats that work in float, and one for those that work in double.
// Each takes long to compile, so gpu_encode.cu has the first and gpu_encode_double.cu the second.
//
// The frame does not depend on which warp encoded which tile.
#pragma once

#include "codec/bounded/encode_tile.hpp"
#include "codec/common/gpu_pack.cuh"
#include "codec/common/tile_scheduler.cuh"

namespace gapless::detail::bounded {

static_assert(fills_a_block<encode_workspace, encode_table>(256));

/// A group of warps, which is half of a full block, takes consecutive tiles, one for each warp.
/// Warps that start together on neighbouring tiles share their misses in the instruction cache.
///
/// A group's first tiles are fixed, and spread a small array over all multiprocessors. It takes the
/// later ones from an atomic counter.
class tile_rounds {
 public:
  /// The result is past the last tile once there is no more work. A warp that is left without a
  /// tile before then goes round again, so that it still meets the rest of its group at the
  /// barrier.
  [[nodiscard]] GAPLESS_INLINE u32 next(pack_scratch const& scratch) {
    __shared__ u32 first_tiles[2][tuning::block_warps];  // for odd and even rounds
    u32 const block_warps = blockDim.x / warp_lanes;
    u32 const group_warps = block_warps == tuning::block_warps ? block_warps / 2 : adjacent_items();
    u32 const group = gpu_warp::index() / group_warps;
    u32 const member = gpu_warp::index() % group_warps;
    u32 const fixed_tiles = gridDim.x * block_warps;
    while (true) {
      u32 first = (group * gridDim.x + blockIdx.x) * group_warps;
      if (round_++ != 0) {
        if (fixed_tiles >= scratch.tiles) return fixed_tiles;
        u32& shared_first = first_tiles[round_ % 2][group];
        if (member == 0 && gpu_warp::lane() == 0)
          shared_first = fixed_tiles + atomicAdd(&scratch.counters->tiles, group_warps);
        named_barrier_sync(group, group_warps);
        first = gpu_warp::broadcast_lane0(shared_first);
      }
      if (first + member < scratch.tiles || first >= scratch.tiles) return first + member;
    }
  }

 private:
  u32 round_ = 0;
};

/// The tiles that a block has put off for the general path. They are a linked list, whose head is
/// in shared memory. Each link is in a tile's slot word, which has no other use until the tile is
/// encoded.
class deferred_tiles {
 public:
  static constexpr u32 none = ~0U;

  /// One thread calls this, before a barrier of the block.
  GAPLESS_INLINE void clear() { head_ = none; }

  /// A whole warp calls this.
  GAPLESS_INLINE void push(pack_scratch const& scratch, u32 work_index) {
    if (gpu_warp::lane() == 0) scratch.slots[work_index].bits = atomicExch(&head_, work_index);
  }

  /// A whole warp calls this, after a barrier that follows the last push. The result is `none` once
  /// the list is empty. Other warps may read the tile's link until the next barrier.
  [[nodiscard]] GAPLESS_INLINE u32 pop(pack_scratch const& scratch) {
    u32 top = gpu_warp::lane() == 0 ? atomicOr(&head_, 0) : none;
    while (top != none) {
      u32 const found = atomicCAS(&head_, top, static_cast<u32>(scratch.slots[top].bits));
      if (found == top) break;
      top = found;
    }
    return gpu_warp::broadcast_lane0(top);
  }

 private:
  u32 head_;
};

GAPLESS_INLINE double absolute_bound(encode_job const& job, frame_progress const& frame) {
  if (job.outer_range != nullptr) return bound_within(*job.outer_range, job.bound);
  return job.is_relative ? bound_within(frame.range, job.bound) : job.bound;
}

/// Encodes the tile `work_index` on one path, and then the tiles that next() gives.
template <class Real, class Next>
GAPLESS_INLINE void encode_on_path(path way, work_list<encode_job> const& list,
                                   pack_scratch const& scratch, encode_workspace& work,
                                   encode_tables const& tables, deferred_tiles& deferred,
                                   u32 work_index, Next const& next) {
  while (work_index < scratch.tiles) {
    u32 const index = list.index_for(work_index);
    encode_job const& job = list.jobs[index].job;
    u32 const first = list.jobs[index].first_item;
    frame_scale const scale = scale_for(job.kind, absolute_bound(job, scratch.frames[index]));
    interleaving const order = scratch.frames[index].order;
    for (; work_index - first < job.grid.tiles; work_index = next()) {
      u32 const tile = work_index - first;
      tile_view const view = view_tile(gpu_warp{}, job.grid, job.thin, order, job.input, tile);
      tile_slot const slot{job.frame, job.layout, tile, view.values_before * job.kind.width};
      u32 const bytes =
          encode_tile<kind_with_real<Real>>(gpu_warp{}, work, way, job, scale, view, tables,
                                            scratch.frames[index].first_words.range, slot.room());
      if (way == path::fast && bytes == needs_general_path) {
        deferred.push(scratch, work_index);
      } else {
        slot.record(scratch, work_index, bytes);
      }
    }
  }
}

template <class Real>
__global__ void __launch_bounds__(tuning::block_warps* warp_lanes, 1)
    encode_tiles(__grid_constant__ work_list<encode_job> const list, pack_scratch scratch,
                 fixed_tables const* all_tables) {
  extern __shared__ encode_workspace encode_workspaces[];
  __shared__ deferred_tiles deferred;
  if (threadIdx.x == 0) deferred.clear();
  list.prefetch();
  auto const& coders = copy_tables(all_tables->encode);
  pdl_wait();
  pdl_trigger();
  encode_workspace& work = encode_workspaces[gpu_warp::index()];
  encode_tables const tables{coders, all_tables->cosines};

  tile_rounds rounds;
  encode_on_path<Real>(path::fast, list, scratch, work, tables, deferred, rounds.next(scratch),
                       [&] { return rounds.next(scratch); });
  __syncthreads();
  while (true) {
    u32 const work_index = deferred.pop(scratch);
    // The warps start their tiles together, to share their misses in the instruction cache.
    if (__syncthreads_or(static_cast<int>(work_index != deferred_tiles::none)) == 0) break;
    encode_on_path<Real>(path::general, list, scratch, work, tables, deferred, work_index,
                         [] { return deferred_tiles::none; });
  }

  // A frame with no tile has a preface too.
  for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < list.jobs.count;
       i += gridDim.x * blockDim.x) {
    encode_job const& job = list.jobs[i].job;
    double const bound = absolute_bound(job, scratch.frames[i]);
    preface& first_words = scratch.frames[i].first_words;
    first_words.words[0] = bit_cast<u64>(bound);
    first_words.words[1] =
        step_word::of(scale_for(job.kind, bound).step, scratch.frames[i].order).bits;
    if (job.outer_range != nullptr && !job.outer_range->is_empty())
      first_words.range.include_atomically(job.outer_range->low(), job.outer_range->high());
  }
}

using encode_kernel = void(work_list<encode_job>, pack_scratch, fixed_tables const*);

/// Returns `encode_tiles<double>`.
encode_kernel* encode_tiles_in_double();

}  // namespace gapless::detail::bounded
