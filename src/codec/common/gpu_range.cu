// Finds the range of each array of a batch by a grid-stride reduction, one tile per warp.
//
// The tiles of all jobs are numbered end to end. A warp keeps its range in registers while it stays
// in one job, and then merges it into that job's range with two atomic maxima. The result therefore
// does not depend on the order in which warps run.

#include "codec/common/gpu.hpp"
#include "codec/common/range.hpp"
#include "codec/common/tuning.hpp"
#include "core/per_gpu.hpp"
#include "simt/atomic_word.hpp"
#include "simt/job_list.cuh"

namespace gapless::detail::common {

namespace {

constexpr u32 range_warps = tuning::range_threads / warp_lanes;

__global__ void __launch_bounds__(tuning::range_threads)
    find_ranges(__grid_constant__ job_list<range_job> const jobs, u32 all_tiles) {
  pdl_wait();
  pdl_trigger();
  for (u32 tile = blockIdx.x * range_warps + gpu_warp::index(); tile < all_tiles;) {
    range_job const& job = jobs[jobs.index_for(tile, &range_job::first_tile)];
    tiled_input const& array = job.array;
    u32 const first = job.first_tile;
    value_range range;
    for (; tile - first < array.grid.tiles; tile += gridDim.x * range_warps)
      include_tile(gpu_warp{}, array, tile - first, range);
    if (gpu_warp::lane() != 0 || range.is_empty()) continue;
    atomic_word::store_max(job.range->low_key, range.low_key);
    atomic_word::store_max(job.range->high_key, range.high_key);
  }
}

}  // namespace

gpu_range_finder::gpu_range_finder(int /*ordinal*/)
    : resident_blocks_{resident_blocks(find_ranges, tuning::range_threads, 0)},
      use_pdl_{supports_pdl(find_ranges)} {}

void gpu_range_finder::enqueue(std::vector<range_job> jobs, call_memory& memory,
                               stream_ref stream) const {
  u32 tiles = 0;
  for (range_job& job : jobs) {
    job.first_tile = tiles;
    tiles = grid_size(u64{tiles} + job.array.grid.tiles);
  }
  if (tiles == 0) return;
  launch(find_ranges,
         {min(ceil_div(tiles, range_warps), resident_blocks_), tuning::range_threads, 0, use_pdl_},
         stream, list_jobs(jobs, memory), tiles);
}

void find_range_on_gpu(descriptor const& desc, strided_array const& values, value_range* range,
                       codec_call const& call) {
  check_cuda(cudaMemsetAsync(range, 0, sizeof *range, call.stream.get()), "clearing a range");
  per_gpu<gpu_range_finder>::of(call.ordinal)
      .enqueue({{tiled_input_for(desc, values), range}}, call.memory, call.stream);
}

}  // namespace gapless::detail::common
