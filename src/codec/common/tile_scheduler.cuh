// Launching and scheduling the persistent kernels that give each warp one tile at a time.
//
// A block holds as many warps as the multiprocessor's shared memory has workspaces for, beside any
// tables. The grid has no more blocks than can be resident at once, and each warp
// loops over work items. The items of all jobs are numbered end to end.
//
// No warp waits for another block.
#pragma once

#include <utility>

#include "codec/common/gpu.hpp"
#include "codec/common/tuning.hpp"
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

/// Loads `kernel` and fits its blocks to the current device.
template <class Workspace, class Kernel>
tile_launch fit_tile_kernel(Kernel* kernel) {
  u32 const room = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) -
                   static_cast<u32>(load_kernel(kernel).sharedSizeBytes);
  u32 warps = min<u32>(tuning::block_warps, room / sizeof(Workspace));
  if (warps > tuning::run_tiles) warps -= warps % tuning::run_tiles;
  u32 const bytes = warps * sizeof(Workspace);
  allow_shared_bytes(kernel, bytes);
  return {warps, bytes, resident_blocks(kernel, warps * warp_lanes, bytes)};
}

inline launch_shape shape_for(tile_launch const& fit, u32 tiles) {
  return {min(ceil_div(tiles, tuning::run_tiles), fit.resident_blocks),
          fit.block_warps * warp_lanes, fit.shared_bytes};
}

/// The calling warp's next work item. Runs of `run_tiles` items go to the blocks round-robin, which
/// needs no global counter. Within a block, a free warp takes the next item from `work_counter`,
/// which is in shared memory and starts at zero.
GAPLESS_INLINE u32 next_work_index(u32& work_counter) {
  u32 const local_index =
      gpu_warp::broadcast_lane0(gpu_warp::lane() == 0 ? atomicAdd(&work_counter, 1) : 0);
  return (local_index / tuning::run_tiles * gridDim.x + blockIdx.x) * tuning::run_tiles +
         local_index % tuning::run_tiles;
}

/// Copies the tANS tables to shared memory. The whole block calls this.
template <class Table>
GAPLESS_INLINE void copy_tables(table_set<Table>& in_shared, table_set<Table> const& source) {
  gpu_block::for_each(sizeof in_shared / vec_bytes, [&](u32 i) {
    reinterpret_cast<vec16*>(&in_shared)[i] = reinterpret_cast<vec16 const*>(&source)[i];
  });
}

}  // namespace gapless::detail::common
