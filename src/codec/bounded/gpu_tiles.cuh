// What the kernels that give each warp a tile have in common.
//
// One block fills a multiprocessor with workspaces, beside one copy of the coder's tables. The
// tiles of all jobs are numbered end to end and dealt to the blocks in short runs. Within a block,
// a warp that is free draws the next, so none ever meets another at a barrier or waits on another
// block.
#pragma once

#include "codec/bounded/gpu.hpp"
#include "codec/bounded/tuning.hpp"
#include "frame/batch.cuh"

namespace gapless::detail::bounded {

/// Loads `kernel` and fits its blocks to the current device.
template <class Workspace, class Kernel>
tile_launch fit_tile_kernel(Kernel* kernel) {
  u32 const room = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) -
                   static_cast<u32>(load_kernel(kernel).sharedSizeBytes);
  u32 const warps = lesser<u32>(tuning::block_warps, room / sizeof(Workspace));
  u32 const bytes = warps * sizeof(Workspace);
  allow_shared_bytes(kernel, bytes);
  return {warps, bytes, resident_blocks(kernel, warps * warp_lanes, bytes)};
}

inline launch_shape shape_for(tile_launch const& fit, u32 tiles) {
  return {lesser(divide_up(tiles, tuning::run_tiles), fit.resident_blocks),
          fit.block_warps * warp_lanes, fit.shared_bytes};
}

/// A block's own copy of a table set, and its count of tiles drawn.
template <class Table>
struct block_state {
  table_set<Table> coders;
  u32 drawn;

  /// The whole block calls this.
  GAPLESS_INLINE void start(table_set<Table> const& source) {
    if (threadIdx.x == 0) drawn = 0;
    gpu_block::for_each(sizeof coders / chunk_bytes, [&](u32 i) {
      reinterpret_cast<chunk*>(&coders)[i] = reinterpret_cast<chunk const*>(&source)[i];
    });
  }

  /// A whole warp calls this.
  GAPLESS_INLINE u32 draw() {
#ifdef CREW
    {
      __shared__ u32 turns[12][2];
      u32 const crew = gpu_warp::index() / CREW;
      u32 const seat = gpu_warp::index() % CREW;
      asm volatile("bar.sync %0, %1;" ::"r"(crew + 1), "n"(32 * CREW));
      if (seat == 0 && gpu_warp::lane() == 0) turns[crew][0] = atomicAdd(&drawn, CREW);
      asm volatile("bar.sync %0, %1;" ::"r"(crew + 1), "n"(32 * CREW));
      u32 const turn = turns[crew][0];
      return (turn / CREW * gridDim.x + blockIdx.x) * CREW + seat;
    }
#endif
    u32 const turn = gpu_warp::from_first_lane(gpu_warp::lane() == 0 ? atomicAdd(&drawn, 1) : 0);
    return (turn / tuning::run_tiles * gridDim.x + blockIdx.x) * tuning::run_tiles +
           turn % tuning::run_tiles;
  }
};

}  // namespace gapless::detail::bounded
