// The bounded codecs on a GPU. Each call enqueues its kernels on the current device and returns.
#pragma once

#include <span>

#include "codec/bounded/jobs.hpp"
#include "codec/common/gpu.hpp"

namespace gapless::detail::bounded {

extern codec_driver const gpu_driver;

/// Four launches for any number of jobs: clear, encode, index, pack. A relative bound adds one, and
/// so do thin axes.
class gpu_encoder {
 public:
  /// Loads the kernels onto the current device.
  explicit gpu_encoder(int ordinal);

  /// There is at least one job, and all agree on `works_in_float`.
  void enqueue(std::span<encode_job const> jobs, codec_call const& call) const;

 private:
  fixed_tables const* tables_;
  gpu_range_finder const& ranges_;
  tile_launch float_shape_;
  tile_launch double_shape_;
};

/// One launch for any number of jobs.
class gpu_decoder {
 public:
  /// Loads the kernel onto the current device.
  explicit gpu_decoder(int ordinal);

  /// `kept` applies to every job.
  void enqueue(std::span<decode_job const> jobs, tile_region const& kept, fault_sink faults,
               call_memory& memory, stream_ref stream) const;

 private:
  fixed_tables const* tables_;
  tile_launch shape_;
};

}  // namespace gapless::detail::bounded
