// Launching and scheduling the persistent kernels that give each warp one tile at a time.
//
// A block holds as many warps as the multiprocessor's shared memory has workspaces for, beside any
// tables, or fewer if that spreads a small array over more multiprocessors. The grid has no more
// blocks than can be resident at once, and each warp loops over work items. The items of all jobs
// are numbered end to end.
//
// A tile has one warp, however few tiles there are. Most of its time goes to the 32 streams of the
// tANS coder and to warp-uniform code, which more warps cannot share (docs/performance.md).
//
// No warp waits for another block.
#pragma once

#include <utility>

#include "codec/common/gpu.hpp"
#include "codec/common/tuning.hpp"
#include "core/driver.hpp"
#include "simt/job_list.cuh"

namespace gapless::detail::common {

/// A codec's job, and the number of its first work item in the batch.
template <class Job>
struct numbered_job {
  Job job;
  u32 first_item;
  u32 end_item;
};

template <class Job>
struct work_list {
  job_list<numbered_job<Job>> jobs;
  u32 items;

  /// Prefetches the job of a list that has only one, whose cache lines a kernel would otherwise
  /// miss one after another. A whole warp calls this.
  GAPLESS_INLINE void prefetch() const { gpu_warp::prefetch_l1(&jobs.only, sizeof jobs.only); }

  /// A whole warp calls this.
  [[nodiscard]] GAPLESS_INLINE u32 index_for(u32 item) const {
    return jobs.index_for(item, &numbered_job<Job>::first_item);
  }
};

/// Numbers the jobs' work items end to end. `items_of(job)` counts a job's.
template <class Job, class Items>
work_list<Job> list_work(std::span<Job const> jobs, call_memory& memory, Items const& items_of) {
  std::vector<numbered_job<Job>> numbered;
  numbered.reserve(jobs.size());
  u32 items = 0;
  for (Job const& job : jobs) {
    u32 const end = grid_size(u64{items} + items_of(job));
    numbered.push_back({job, std::exchange(items, end), end});
  }
  return {list_jobs(numbered, memory), items};
}

template <class Job>
struct ranged_job {
  Job decode;
  tile_range tiles;
};

/// The work items are the tiles in the range `touched(job)`. A job with none still has one work
/// item, so that its header is checked.
template <class Job, class Touched>
work_list<ranged_job<Job>> list_touched_tiles(std::span<Job const> jobs, call_memory& memory,
                                              Touched const& touched) {
  std::vector<ranged_job<Job>> ranged;
  ranged.reserve(jobs.size());
  for (Job const& job : jobs) ranged.push_back({job, touched(job)});
  return list_work(
      std::span<ranged_job<Job> const>{ranged}, memory,
      [](ranged_job<Job> const& job) { return max(job.tiles.end - job.tiles.first, 1); });
}

/// Whether a block on an H100 has room for all of its warps' workspaces, the tables and
/// `other_bytes`.
template <class Workspace, class Table>
constexpr bool fills_a_block(u32 other_bytes) {
  return tuning::block_warps * sizeof(Workspace) + sizeof(table_set<Table>) + other_bytes <=
         227 * 1024;
}

/// Loads `kernel` and fits its blocks to the current device, which is `ordinal`.
template <class Workspace, class Kernel>
tile_launch fit_tile_kernel(Kernel* kernel, int ordinal) {
  u32 const offered = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  u32 const usable = capabilities_of(ordinal).usable_shared_bytes(offered);
  u32 const fixed_bytes = static_cast<u32>(load_kernel(kernel).sharedSizeBytes);
  u32 const warps = min<u32>(tuning::block_warps, (usable - fixed_bytes) / sizeof(Workspace));
  u32 const bytes = warps * sizeof(Workspace);
  allow_shared_bytes(kernel, bytes);
  u32 const multiprocessors = device_attribute(cudaDevAttrMultiProcessorCount);
  u32 const within_usable = usable / (fixed_bytes + bytes) * multiprocessors;
  u32 const resident = min(resident_blocks(kernel, warps * warp_lanes, bytes), within_usable);
  return {warps, sizeof(Workspace), resident, multiprocessors, supports_pdl(kernel)};
}

/// The kernel must call `pdl_wait`.
inline launch_shape shape_for(tile_launch const& fit, u32 tiles) {
  u32 const spread = max(ceil_div(tiles, fit.multiprocessors), tuning::adjacent_tiles);
  u32 const warps = min(spread, fit.block_warps);
  return {min(ceil_div(tiles, warps), fit.resident_blocks), warps * warp_lanes,
          warps * fit.workspace_bytes, fit.use_pdl};
}

/// How many adjacent items a block takes at a time. It divides the number of the block's warps.
GAPLESS_INLINE u32 adjacent_items() {
  u32 const warps = blockDim.x / warp_lanes;
  return warps % tuning::adjacent_tiles == 0 ? tuning::adjacent_tiles : warps;
}

/// The calling warp's next work item. Within a block, a free warp takes the next item from
/// `work_counter`, which is in shared memory and starts at zero.
///
/// The blocks take a few adjacent items each, round-robin, which needs no global counter. Each
/// round starts at another block, or the ragged tiles at the ends of an array's rows could all fall
/// to the same few.
GAPLESS_INLINE u32 next_work_index(u32& work_counter) {
  u32 const local_index =
      gpu_warp::broadcast_lane0(gpu_warp::lane() == 0 ? atomicAdd(&work_counter, 1) : 0);
  u32 const adjacent = adjacent_items();
  u32 const round = local_index / adjacent;
  u32 const rotated = blockIdx.x + __umulhi(round * 0x9E3779B9, gridDim.x);
  u32 const place = rotated < gridDim.x ? rotated : rotated - gridDim.x;
  return (round * gridDim.x + place) * adjacent + local_index % adjacent;
}

/// Copies the tANS tables to shared memory, and returns the copy. The whole block calls this.
template <class Table>
GAPLESS_INLINE table_set<Table> const& copy_tables(table_set<Table> const& source) {
  __shared__ table_set<Table> in_shared;
  GAPLESS_NO_UNROLL
  for (u32 at = threadIdx.x * vec_bytes; at < sizeof in_shared; at += blockDim.x * vec_bytes) {
    gpu_warp::cp_async_value<vec16>(reinterpret_cast<u8*>(&in_shared) + at,
                                    reinterpret_cast<u8 const*>(&source) + at);
  }
  gpu_warp::cp_async_wait();
  __syncthreads();

  // Without the shuffle, ptxas works the address out again in the coder's innermost loop.
  u32 const address = shared_address(&in_shared);
  return *static_cast<table_set<Table> const*>(
      __cvta_shared_to_generic(gpu_warp::broadcast_lane0(address)));
}

}  // namespace gapless::detail::common
