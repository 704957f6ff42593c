// The matrix codecs' encoding kernel: single-pass compression, in which a decoupled look-back
// prefix sum (simt/lookback_scan.cuh) turns the payloads' sizes into offsets in the frame.
//
// A block takes its number from an atomic counter. Its eight warps code eight neighbouring tiles
// into shared memory (encode_tile.hpp), one warp looks back for them all, and each then writes its
// payload and sums its checksum. The other blocks on the multiprocessor hide that wait. Blocks
// whose numbers come after the tiles' copy the margins, and the last block to finish writes the
// header.
//
// Invariants
//   - The frame depends only on the input, never on which block ran first.
//   - The input is read once, outliers aside, and the frame is written once.
//   - The scratch is zeroed on the stream first, so a graph can replay the call.

#include "codec/matrix/encode_tile.hpp"
#include "codec/matrix/gpu.hpp"
#include "simt/atomic_word.hpp"
#include "simt/launch.cuh"
#include "simt/lookback_scan.cuh"

namespace gapless::detail::matrix {

namespace {

constexpr u32 encode_threads = encode_warps * warp_lanes;
constexpr u32 block_margin_vecs = 4 * encode_threads;

__device__ encode_table const device_encode_table = make_encode_table();

/// Returns this thread's share of the checksum, like the next.
GAPLESS_INLINE u64 copy_margins(encode_job const& job, u64 margin_block) {
  frame_layout const& layout = job.layout;
  u64 const end = min((margin_block + 1) * block_margin_vecs,
                      (layout.payloads_at() - layout.margins_at()) / vec_bytes);
  u64 checksum = 0;
  GAPLESS_NO_UNROLL
  for (u64 i = margin_block * block_margin_vecs + threadIdx.x; i < end; i += encode_threads) {
    vec16 const values = margin_vec(job.input, layout, i);
    store_vec(job.frame + layout.margins_at() + i * vec_bytes, values);
    checksum += vec_checksum(values, layout.margins_at() + i * vec_bytes);
  }
  return checksum;
}

template <bool HasHuffman>
GAPLESS_INLINE u64 encode_block_tiles(encode_job const& job, u32 block, encode_progress* progress,
                                      encode_table const& table) {
  __shared__ encode_workspace workspaces[encode_warps];
  __shared__ u32 sizes[encode_warps];
  __shared__ u64 block_offset;
  frame_layout const& layout = job.layout;
  u32 const warp = gpu_warp::index();
  u32 const lane = gpu_warp::lane();
  u64 const tile = u64{block} * encode_warps + warp;
  index_entry entry{};
  if (tile < layout.tiles())
    entry = encode_tile<HasHuffman>(gpu_warp{}, workspaces[warp],
                                    input_tile(job.input, layout, tile), table);
  if (lane == 0) sizes[warp] = entry.bytes;
  __syncthreads();

  if (warp == 0) {
    u32 const bytes = gpu_warp::sum([&](u32 i) { return i < encode_warps ? sizes[i] : 0; });
    lookback_scan const scan{reinterpret_cast<u64*>(progress + 1)};
    scan.publish_aggregate(block, bytes);
    u64 const before = scan.exclusive_prefix(block, bytes);
    if (lane == 0) block_offset = layout.payloads_at() + before;
    if (lane == 0 && tile + encode_warps >= layout.tiles())
      progress->payload_bytes = before + bytes;
  }
  __syncthreads();
  if (tile >= layout.tiles()) return 0;

  entry.offset = block_offset + gpu_warp::sum([&](u32 i) { return i < warp ? sizes[i] : 0; });
  u64 checksum = 0;
  GAPLESS_UNROLL_BY(2)
  for (u32 at = lane * vec_bytes; at < entry.bytes; at += warp_lanes * vec_bytes) {
    auto const value = load<vec16>(workspaces[warp].payload + at);
    store_vec(job.frame + entry.offset + at, value);
    checksum += vec_checksum(value, entry.offset + at);
  }
  if (lane != 0) return checksum;
  store_u64(job.frame + layout.entry_at(tile), entry.pack());
  return checksum + word_checksum(entry.pack(), layout.entry_at(tile) / 8);
}

/// One warp calls this, after every block has added its share of the checksum.
GAPLESS_INLINE void finalize_frame(encode_job const& job,
                                   encode_progress const volatile& progress) {
  frame_layout const& layout = job.layout;
  u64 const padding_at = layout.entry_at(layout.tiles());
  bool const is_padded = padding_at != layout.margins_at();
  u64 const frame_bytes = layout.payloads_at() + progress.payload_bytes;
  write_header(gpu_warp{}, job.frame, job.descriptor.words, layout.header_bytes, frame_bytes,
               progress.checksum + (is_padded ? word_checksum(0, padding_at / 8) : 0));
  if (gpu_warp::lane() != 0) return;
  if (is_padded) store_u64(job.frame + padding_at, 0);
  if (job.length != nullptr) *job.length = frame_bytes;
}

template <bool HasHuffman>
__global__ void __launch_bounds__(encode_threads, 4)
    encode_tiles(__grid_constant__ encode_job const job, u32 tile_blocks,
                 encode_progress* progress) {
  __shared__ encode_table table;
  __shared__ u32 block;
  __shared__ u64 warp_checksums[encode_warps];
  static_assert(encode_threads == symbol_count);
  if (threadIdx.x == 0) block = atomicAdd(&progress->blocks_started, 1);
  if constexpr (HasHuffman) table.entries[threadIdx.x] = device_encode_table.entries[threadIdx.x];
  __syncthreads();

  u64 const thread_checksum = block < tile_blocks
                                  ? encode_block_tiles<HasHuffman>(job, block, progress, table)
                                  : copy_margins(job, block - tile_blocks);
  u64 const warp_checksum = gpu_warp::sum([&](u32) { return thread_checksum; });
  u32 const warp = gpu_warp::index();
  if (gpu_warp::lane() == 0) warp_checksums[warp] = warp_checksum;
  __syncthreads();
  if (warp != 0) return;

  u64 const checksum =
      gpu_warp::sum([&](u32 i) { return i < encode_warps ? warp_checksums[i] : 0; });
  u32 finished = 0;
  if (threadIdx.x == 0) {
    atomic_word::add(progress->checksum, checksum);
    finished =
        cuda::atomic_ref<u32, cuda::thread_scope_device>{progress->blocks_finished}.fetch_add(
            1, cuda::memory_order_acq_rel) +
        1;
  }
  __syncwarp();
  if (gpu_warp::broadcast_lane0(finished) == gridDim.x) finalize_frame(job, *progress);
}

}  // namespace

gpu_encoder::gpu_encoder(int /*ordinal*/) {
  load_kernel(encode_tiles<false>);
  load_kernel(encode_tiles<true>);
}

void gpu_encoder::enqueue(encode_job const& job, codec_call const& call) {
  frame_layout const& layout = job.layout;
  u32 const tile_blocks = grid_size(ceil_div(layout.tiles(), encode_warps));
  u64 const margin_blocks =
      ceil_div(layout.payloads_at() - layout.margins_at(), block_margin_vecs * vec_bytes);
  u32 const blocks = grid_size(max<u64>(tile_blocks + margin_blocks, 1));
  auto* const progress =
      static_cast<encode_progress*>(call.memory.scratch(encoder_scratch_bytes(layout)));
  check_cuda(cudaMemsetAsync(progress, 0, encoder_scratch_bytes(layout), call.stream.get()),
             "clearing scratch");
  launch(layout.has_huffman ? encode_tiles<true> : encode_tiles<false>, {blocks, encode_threads},
         call.stream, job, tile_blocks, progress);
}

}  // namespace gapless::detail::matrix
