// What the GPU drivers of the codecs with an error bound share. Each GPU has one of each class.
#pragma once

#include <vector>

#include "codec/common/fixed_tables.hpp"
#include "codec/common/jobs.hpp"

namespace gapless::detail::common {

/// A copy of the fixed tables on the current device, which lasts as long as the process.
class gpu_tables {
 public:
  explicit gpu_tables(int ordinal);

  [[nodiscard]] fixed_tables const* get() const { return tables_; }

 private:
  fixed_tables* tables_ = nullptr;
};

/// How a kernel that gives each warp a tile (tile_scheduler.cuh) fits the current device.
struct tile_launch {
  u32 block_warps;  ///< The most that a block has room for.
  u32 workspace_bytes;
  u32 resident_blocks;
  u32 multiprocessors;
  bool use_pdl;
};

struct range_job {
  tiled_input array;
  value_range* range;  ///< Must be zero before the launch.
  u32 first_tile = 0;  ///< Counted over all jobs. `enqueue` sets it.
};

class gpu_range_finder {
 public:
  /// Loads the kernel onto the current device.
  explicit gpu_range_finder(int ordinal);

  /// One launch for any number of jobs, or none if they have no tile.
  void enqueue(std::vector<range_job> jobs, call_memory& memory, stream_ref stream) const;

 private:
  u32 resident_blocks_;
  bool use_pdl_;
};

/// A `codec_driver::find_range`.
void find_range_on_gpu(descriptor const& desc, strided_array const& values, value_range* range,
                       codec_call const& call);

}  // namespace gapless::detail::common
