// y = x W^T + bias for a few tokens, with W decoded in registers on its way to the tensor cores.
//
// Reading W sets the speed, so the kernel is built to keep that going. Each warp has a multi-stage
// pipeline of its own for its payloads (payload_queue.cuh). W is the A operand of mma.m16n8k16
// (fragment.hpp), and eight tokens are its B operand (activation_buffers.cuh). product_shape.hpp
// says how the warps share out the matrix.
//
// A matrix with too few panels to fill the GPU is also cut along its columns ("split-K"). Its
// blocks then write float32 partial sums, which a second kernel adds.
//
// For a mixture of experts, each layer of the grid (blockIdx.z) takes one token, and the matrix
// that this token picks.
//
// Invariants
//   - Every sum is taken in an order that the shapes and the GPU fix. There are no atomics.
//   - The previous kernel may be writing x or the frame until `pdl_wait`, so what is read before
//     that only guides a prefetch.
//   - A tile that cannot be decoded is reported. No read leaves the frame's buffer.
#pragma once

#include "codec/matrix/accumulator.cuh"
#include "codec/matrix/activation_buffers.cuh"
#include "codec/matrix/payload_queue.cuh"
#include "codec/matrix/shared_table.cuh"
#include "frame/fault.cuh"
#include "simt/launch.cuh"

namespace gapless::detail::matrix {

/// The values of a tile that is not coded. Below the last row, in a damaged tile and in a matrix
/// that does not exist, there are none.
GAPLESS_INLINE plain_tile uncoded_tile(product_job const& job, index_entry const& entry, u32 strip,
                                       u32 across) {
  frame_layout const& layout = job.layout;
  if (entry.mode == tile_mode::raw)
    return raw_tile(job.frame.bytes, entry, layout.steps_in(across));
  u64 const matrix = job.matrix_of(blockIdx.z);
  bool const is_margin = matrix < layout.matrices && strip < layout.strips() &&
                         (strip == layout.full_strips() || across == layout.strip_tiles());
  return is_margin ? margin_tile(job.frame.bytes, layout, matrix, strip, across) : plain_tile{};
}

/// Out of line, so that the rare tiles that need it cost the main loop no instruction cache.
GAPLESS_OUTLINE fragment load_uncoded(product_job const& job, u64 entry_word, u32 strip, u32 across,
                                      u32 step) {
  return load_fragment(uncoded_tile(job, index_entry::unpack(entry_word), strip, across), step,
                       threadIdx.x % warp_lanes);
}

/// Returns whether this lane's codes stayed within the payload.
template <bool HasHuffman, u32 TokenGroups>
GAPLESS_INLINE bool multiply_tile(product_job const& job, u32 strip, u32 across,
                                  payload_queue<HasHuffman> const& queue,
                                  activation_buffers const& x, decode_table const& table,
                                  accumulator<TokenGroups>& sums) {
  u32 const steps = (across + 1) * tile_columns <= job.tiled_columns ? tile_steps : 1;
  u32 const lane = threadIdx.x % warp_lanes;
  auto const entry = index_entry::unpack(queue.entry_word());

  // Nearly every tile takes this branch, whose steps and mode are constants.
  if (steps == tile_steps && entry.mode == usual_mode<HasHuffman>) [[likely]] {
    tile_decoder<HasHuffman> decoder{queue.slot(), entry, tile_steps, lane};
    GAPLESS_UNROLL
    for (u32 step = 0; step < tile_steps; ++step) {
      fragment const weights = decoder.decode(step, table);
      __syncwarp();
      sums.add(weights, x, step);
    }
    return decoder.is_within_payload();
  }
  tile_decoder<HasHuffman> decoder{queue.slot(), entry, steps, lane};
  GAPLESS_NO_UNROLL
  for (u32 step = 0; step < steps; ++step) {
    fragment const weights = entry.is_coded()
                                 ? decoder.decode(step, table)
                                 : load_uncoded(job, queue.entry_word(), strip, across, step);
    __syncwarp();
    sums.add(weights, x, step);
  }
  return decoder.is_within_payload();
}

template <u32 TokenGroups, bool HasHuffman>
__global__ void __launch_bounds__(most_warps(TokenGroups) * warp_lanes, 1)
    multiply_panels(__grid_constant__ product_job const job) {
  extern __shared__ payload_slot dynamic_shared[];
  auto* const shared = reinterpret_cast<u8*>(dynamic_shared);
  u32 const warp = gpu_warp::index();
  warp_share const share{job, warp, blockIdx.y};
  payload_queue<HasHuffman> queue{job, share, shared, warp};
  activation_buffers x{job, share, shared};
  pdl_trigger();
  queue.prefetch();
  decode_table const& table = load_decode_table<HasHuffman>();
  pdl_wait();
  if (share.turns != 0) x.request(share.first_tile);
  queue.start();

  errc fault = errc::ok;
  if (blockIdx.x == 0 && blockIdx.y == 0 && warp == 0) {
    if (blockIdx.z == 0) fault = check_header(gpu_warp{}, job.frame).fault;
    if (job.matrix_of(blockIdx.z) >= job.layout.matrices) fault = errc::invalid_argument;
  }
  for (u32 panel = blockIdx.x; panel < job.panels; panel += gridDim.x) {
    accumulator<TokenGroups> sums;
    u32 across = share.first_tile;
    for (u32 left = share.turns; left != 0; --left, across += job.shape.column_warps) {
      x.wait();
      queue.wait();
      x.request(left == 1 ? share.first_tile : across + job.shape.column_warps);
      queue.is_damaged |=
          !multiply_tile(job, share.strip(job, panel), across, queue, x, table, sums);
      queue.pop();
    }
    sums.store(job, share, shared, panel);
  }
  __pipeline_wait_prior(0);  // for the last request of x, which no turn reads
  if (gpu_warp::ballot([&](u32) { return queue.is_damaged; }) != 0 && fault == errc::ok)
    fault = errc::corrupt;
  if (fault != errc::ok && threadIdx.x % warp_lanes == 0)
    report(job.faults, job.frame.owner, fault);
}

}  // namespace gapless::detail::matrix
