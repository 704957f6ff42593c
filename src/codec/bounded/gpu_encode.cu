// The first kernel of the `lorenzo` and `cosine` encoder, and the host code that launches them all.
//
// `encode_tiles` is a persistent kernel. Each warp encodes one tile at a time in its own shared
// memory (encode_tile.hpp), and writes the payload to the tile's *slot* in the frame's buffer. The
// kernels of common/gpu_pack.cu then write the index and close the gaps between the payloads.
//
// The frame does not depend on which warp encoded which tile.

#include <utility>
#include <vector>

#include "codec/bounded/encode_tile.hpp"
#include "codec/bounded/gpu.hpp"
#include "codec/common/gpu_pack.cuh"
#include "codec/common/tile_scheduler.cuh"
#include "core/per_gpu.hpp"

namespace gapless::detail::bounded {
namespace {

/// A group of up to four warps takes consecutive tiles from an atomic counter, one for each warp.
/// The encoder is larger than the instruction cache, and warps that start together on neighbouring
/// tiles share their misses. A warp that is left without a tile goes round again, so that it still
/// meets the rest of its group at the barriers.
GAPLESS_INLINE u32 next_tile(pack_scratch const& scratch) {
  __shared__ u32 first_tiles[tuning::block_warps];
  u32 const group_warps = min(blockDim.x / warp_lanes, tuning::run_tiles);
  u32 const warp_group = gpu_warp::index() / group_warps;
  u32 const warp_in_group = gpu_warp::index() % group_warps;
  while (true) {
    named_barrier_sync(warp_group, group_warps);
    if (warp_in_group == 0 && gpu_warp::lane() == 0)
      first_tiles[warp_group] = atomicAdd(&scratch.counters->tiles, group_warps);
    named_barrier_sync(warp_group, group_warps);
    u32 const first = gpu_warp::broadcast_lane0(first_tiles[warp_group]);
    if (first + warp_in_group < scratch.tiles || first >= scratch.tiles)
      return first + warp_in_group;
  }
}

GAPLESS_INLINE double absolute_bound(encode_job const& job, frame_progress const& frame) {
  if (job.outer_range != nullptr) return bound_within(*job.outer_range, job.bound);
  return job.is_relative ? bound_within(frame.range, job.bound) : job.bound;
}

__global__ void __launch_bounds__(tuning::block_warps* warp_lanes, 1)
    encode_tiles(__grid_constant__ work_list<encode_job> const list, pack_scratch scratch,
                 fixed_tables const* tables) {
  extern __shared__ encode_workspace encode_workspaces[];
  __shared__ table_set<encode_table> coders;
  pdl_trigger();
  copy_tables(coders, tables->encode);
  encode_workspace& work = encode_workspaces[gpu_warp::index()];

  for (u32 work_index = next_tile(scratch); work_index < scratch.tiles;) {
    u32 const index = list.index_for(work_index);
    encode_job const& job = list.jobs[index].job;
    u32 const first = list.jobs[index].first_item;
    frame_scale const scale = scale_for(job.type, absolute_bound(job, scratch.frames[index]));
    for (; work_index - first < job.grid.tiles; work_index = next_tile(scratch)) {
      u32 const tile = work_index - first;
      tile_view const view = view_tile(job.grid, job.input, tile);
      tile_slot const slot{job.frame, job.layout, tile, view.values_before * width_of(job.type)};
      slot.record(scratch, work_index,
                  encode_tile(gpu_warp{}, work, job, scale, view, {coders, tables->cosines},
                              scratch.frames[index].first_words.range, slot.room()));
    }
  }

  // A frame with no tile has a preface too.
  for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < list.jobs.count;
       i += gridDim.x * blockDim.x) {
    encode_job const& job = list.jobs[i].job;
    double const bound = absolute_bound(job, scratch.frames[i]);
    preface& first_words = scratch.frames[i].first_words;
    first_words.words[0] = bit_cast<u64>(bound);
    first_words.words[1] = bit_cast<u64>(scale_for(job.type, bound).step);
    if (job.outer_range != nullptr && !job.outer_range->is_empty())
      first_words.range.include_atomically(job.outer_range->low(), job.outer_range->high());
  }
}

}  // namespace

gpu_encoder::gpu_encoder(int ordinal)
    : tables_{per_gpu<gpu_tables>::of(ordinal).get()},
      ranges_{per_gpu<gpu_range_finder>::of(ordinal)},
      shape_{fit_tile_kernel<encode_workspace>(encode_tiles)} {
  gpu_packing::load(ordinal);
}

void gpu_encoder::enqueue(std::span<encode_job const> jobs, codec_call const& call) const {
  gpu_packing const packing{outputs_of(jobs), call};
  auto const list =
      list_work(jobs, call.memory, [](encode_job const& job) { return job.grid.tiles; });
  std::vector<range_job> range_jobs;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    if (jobs[i].finds_range()) range_jobs.push_back({jobs[i], &packing.scratch().frames[i].range});
  }
  ranges_.enqueue(std::move(range_jobs), call.memory, call.stream);
  launch(encode_tiles, shape_for(shape_, max(list.items, 1)), call.stream, list, packing.scratch(),
         tables_);
  packing.finish();
}

}  // namespace gapless::detail::bounded
