// The decoder of `lorenzo` and `cosine`: a persistent kernel in which each warp decodes one tile at
// a time in its own shared memory (common/tile_scheduler.cuh). The work on a tile is in
// decode_tile.hpp.
//
// The work items are the tiles that the region touches, numbered end to end over all jobs.
//
// Invariants
//   - A warp checks a frame's header before it decodes any of that frame's tiles.
//   - The index gives every payload's offset, so no warp waits for another.

#include "codec/bounded/decode_tile.hpp"
#include "codec/bounded/gpu.hpp"
#include "codec/bounded/tuning.hpp"
#include "codec/common/tile_scheduler.cuh"
#include "core/per_gpu.hpp"
#include "frame/fault.cuh"

namespace gapless::detail::bounded {
namespace {

static_assert(fills_a_block<decode_workspace, decode_table>(16));

__global__ void __launch_bounds__(tuning::block_warps* warp_lanes, 1)
    decode_tiles(__grid_constant__ work_list<ranged_job<decode_job>> const list,
                 __grid_constant__ tile_region const kept, fixed_tables const* tables,
                 fault_sink faults) {
  extern __shared__ decode_workspace decode_workspaces[];
  __shared__ u32 work_counter;
  if (threadIdx.x == 0) work_counter = 0;
  list.prefetch();
  auto const& coders = copy_tables(tables->decode);
  pdl_wait();
  decode_workspace& work = decode_workspaces[gpu_warp::index()];

  for (u32 work_index = next_work_index(work_counter); work_index < list.items;) {
    auto const& [job, first_item, end_item] = list.jobs[list.index_for(work_index)];
    opened_frame const frame = open_frame(gpu_warp{}, job.decode);
    errc fault = frame.fault;
    for (; work_index < end_item; work_index = next_work_index(work_counter)) {
      u32 const tile = job.tiles.first + (work_index - first_item);
      if (fault != errc::ok || tile == job.tiles.end) continue;
      tile_view const view = view_tile(gpu_warp{}, job.decode.grid, job.decode.thin, frame.order,
                                       job.decode.out, tile, &kept);
      if (view.is_empty) continue;
      fault =
          decode_tile(gpu_warp{}, work, job.decode, frame, tile, view, {coders, tables->cosines});
    }
    if (fault != errc::ok && gpu_warp::lane() == 0) report(faults, job.decode.frame.owner, fault);
  }
}

}  // namespace

gpu_decoder::gpu_decoder(int ordinal)
    : tables_{per_gpu<gpu_tables>::of(ordinal).get()},
      shape_{fit_tile_kernel<decode_workspace>(decode_tiles, ordinal)} {}

void gpu_decoder::enqueue(std::span<decode_job const> jobs, tile_region const& kept,
                          fault_sink faults, call_memory& memory, stream_ref stream) const {
  auto const list = list_touched_tiles(
      jobs, memory, [&](decode_job const& job) { return tiles_touched(job.grid, job.thin, kept); });
  launch(decode_tiles, shape_for(shape_, list.items), stream, list, kept, tables_, faults);
}

}  // namespace gapless::detail::bounded
