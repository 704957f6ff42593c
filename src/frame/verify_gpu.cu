// Verifies a frame on a GPU, in two kernels. sum_checksum hashes the body in a grid-stride loop of
// 16-byte loads, and each warp adds its sum to one word with an atomic. compare_checksum then
// compares that word with the header, and reports any fault.
//
// The host does not know the frame's length, so the grid is sized for the buffer, and each warp
// reads the length from the header. The body is read only if the header is valid and the frame fits
// in the buffer.

#include "core/cuda.hpp"
#include "frame/fault.cuh"
#include "frame/verify.hpp"
#include "simt/atomic_word.hpp"
#include "simt/launch.cuh"
#include "simt/warp.cuh"

namespace gapless::detail {
namespace {

constexpr u32 block_threads = 256;
constexpr u32 vecs_per_thread = 16;
constexpr u64 max_blocks = 1024;

__global__ void __launch_bounds__(block_threads) sum_checksum(expected_frame frame, u64* sum) {
  parsed_header const header = check_header(gpu_warp{}, frame);
  if (header.fault != errc::ok) return;

  u64 const first = u64{blockIdx.x * block_threads + threadIdx.x} * vec_bytes;
  u64 const step = u64{gridDim.x} * block_threads * vec_bytes;
  u64 thread_checksum = 0;
#pragma unroll 4
  for (u64 at = header.header_bytes + first; at < header.frame_bytes; at += step) {
    thread_checksum += vec_checksum(load_vec(frame.bytes + at), at);
  }
  u64 const partial_checksum = gpu_warp::sum([&](u32) { return thread_checksum; });
  if (gpu_warp::lane() == 0) atomic_word::add(*sum, partial_checksum);
}

__global__ void compare_checksum(expected_frame frame, u64 const* sum, fault_sink faults) {
  parsed_header header = check_header(gpu_warp{}, frame);
  if (header.fault == errc::ok && *sum != header.checksum) header.fault = errc::checksum_mismatch;
  if (header.fault != errc::ok && threadIdx.x == 0) report(faults, frame.owner, header.fault);
}

}  // namespace

void verify_on_gpu(expected_frame const& frame, u64* scratch, fault_sink faults,
                   stream_ref stream) {
  u64 const blocks = ceil_div(frame.capacity, block_threads * vecs_per_thread * vec_bytes);
  check_cuda(cudaMemsetAsync(scratch, 0, sizeof *scratch, stream.get()), "clearing a checksum");
  launch(sum_checksum, {static_cast<u32>(min(blocks, max_blocks)), block_threads}, stream, frame,
         scratch);
  launch(compare_checksum, {1, warp_lanes}, stream, frame, scratch, faults);
}

void load_verify_kernels() {
  load_kernel(sum_checksum);
  load_kernel(compare_checksum);
}

}  // namespace gapless::detail
