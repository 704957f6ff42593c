// The lossless codec on a GPU. Each call enqueues its kernels on the current device and returns.
#pragma once

#include <span>

#include "codec/codec.hpp"
#include "codec/lossless/jobs.hpp"
#include "core/selection.hpp"
#include "frame/fault.hpp"
#include "gapless/device.hpp"
#include "memory/call_memory.hpp"

namespace gapless::detail::lossless {

/// Each job has a record of its progress, and each tile a status word of the look-back scan.
inline constexpr u64 progress_bytes = 32;

constexpr u64 encoder_scratch_bytes(u64 jobs, u64 tiles) {
  return jobs * progress_bytes + tiles * sizeof(u64);
}

/// Three launches for any number of jobs: plan, encode the frames with no value map, and encode the
/// rest. The last is skipped if no job plans a map. On sm_90 a single large job is sampled first.
class gpu_encoder {
 public:
  /// Loads the kernels onto the current device.
  explicit gpu_encoder(int ordinal);

  void enqueue(std::span<encode_job const> jobs, call_memory& memory, stream_ref stream) const;

 private:
  bool use_pdl_;
  u32 multiprocessors_;
  u32 resident_blocks_ = 0;
};

/// One launch for any number of jobs.
class gpu_decoder {
 public:
  /// Loads the kernel onto the current device and fits its blocks to the shared memory there.
  explicit gpu_decoder(int ordinal);

  /// `kept` applies to every job.
  void enqueue(std::span<decode_job const> jobs, selection const& kept, fault_sink faults,
               call_memory& memory, stream_ref stream) const;

 private:
  bool use_pdl_;
  u32 block_warps_ = 0;
  u32 resident_blocks_ = 0;
};

void load_gather_kernel();
void gather_on_gpu(gather_request const& request, codec_call const& call);

}  // namespace gapless::detail::lossless
