// The lossless encoder's kernels. The work on a tile is in encode_tile.hpp.
//
//   plan_frames   a block an array: samples it, writes its code book, resets its scan
//   encode_tiles  a warp a tile: codes it in shared memory, learns its place from the look-back
//                 scan, and writes it there, summing the checksum on the way
//   seal_frames   a warp an array: writes the header and the length
//
// The input is read once, the sample aside, and the frame is written once. All state between the
// kernels is set by the first, so a captured call can be replayed.

#include <vector>

#include "codec/lossless/encode_tile.hpp"
#include "codec/lossless/gpu.hpp"
#include "codec/lossless/planner.hpp"
#include "codec/lossless/tuning.hpp"
#include "core/launch.cuh"
#include "frame/batch.cuh"
#include "frame/scan.cuh"

namespace gapless::detail::lossless {
namespace {

using tuning::encode_warps;

constexpr u32 no_table = ~0U;

/// An encode_job as kernels see it: small, since a batch uploads one for each array.
struct array_job {
  u8 const* input;
  u64 input_bytes;
  u8* frame;
  u64* length;
  u32 first_block;
  u32 header_bytes;
  u32 table;          ///< In `encode_call::tables`, or `no_table`.
  u32 descriptor_at;  ///< In the batch's descriptor words.

  [[nodiscard]] constexpr frame_layout layout() const { return {header_bytes, input_bytes}; }
  [[nodiscard]] constexpr u32 blocks() const {
    return static_cast<u32>(divide_up(layout().tiles(), encode_warps));
  }
};

struct frame_totals {
  u64 checksum;
  u64 frame_bytes;
};

/// The jobs of one call, and its scratch.
struct encode_call {
  job_list<array_job> jobs;
  encode_table* tables;
  frame_totals* totals;  ///< By job.
  u64* scan_states;      ///< By block.
};

__global__ void __launch_bounds__(tuning::plan_threads_alone) plan_frames(encode_call call) {
  __shared__ planner plan;
  __shared__ canonical_code code;
  array_job const job = call.jobs.at(blockIdx.x);
  frame_layout const layout = job.layout();

  for (u32 i = threadIdx.x; i < job.blocks(); i += blockDim.x) {
    call.scan_states[job.first_block + i] = 0;
  }
  if (layout.has_code_book()) plan.plan(gpu_block{}, job.input, job.input_bytes, code.book);
  if (threadIdx.x == blockDim.x - 1) {
    call.totals[blockIdx.x] = {write_front(code.book, job.frame, layout), layout.payloads_at()};
  }
  if (job.table != no_table) code.build(gpu_block{}, call.tables[job.table]);
}

/// Writes a tile's payload and index entry. Returns their share of the checksum, in every lane.
GAPLESS_INLINE u64 write_tile(encode_workspace const& work, encoded_tile const& tile, u8* frame,
                              u64 entry_at) {
  u64 terms = 0;
#pragma unroll 2
  for (u32 at = gpu_warp::lane() * chunk_bytes; at < tile.entry.bytes; at += row_bytes) {
    auto const value = load<chunk>(tile.find(work, at));
    store_chunk(frame + tile.entry.offset + at, value);
    terms += chunk_terms(value, tile.entry.offset + at);
  }
  if (gpu_warp::lane() == 0) {
    store_u64(frame + entry_at, tile.entry.pack());
    terms += word_term(tile.entry.pack(), entry_at / 8);
  }
  return gpu_warp::sum([&](u32) { return terms; });
}

__global__ void __launch_bounds__(encode_warps* warp_lanes, tuning::encode_blocks_per_sm)
    encode_tiles(encode_call call) {
  extern __shared__ encode_workspace encode_workspaces[];
  __shared__ encode_table table;
  __shared__ canonical_code code;
  __shared__ u32 payload_bytes[encode_warps];
  __shared__ u64 group_offset;

  u32 const job_index = call.jobs.index_for(blockIdx.x);
  array_job const job = call.jobs.at(job_index);
  assume_global(job.input);
  assume_global(job.frame);
  frame_layout const layout = job.layout();
  u32 const group = blockIdx.x - job.first_block;
  u32 const warp = gpu_warp::index();
  u64 const tile_index = u64{group} * encode_warps + warp;
  bool const has_tile = tile_index < layout.tiles();
  encode_workspace& work = encode_workspaces[warp];
  u8 const* const input = job.input + tile_index * tile_bytes;

  // The table arrives while the tile is on its way.
  if (has_tile) fetch_tile(gpu_warp{}, work, input, layout.bytes_in(tile_index));
  if (job.table != no_table) {
    gpu_block::for_each(sizeof table / chunk_bytes, [&](u32 i) {
      reinterpret_cast<chunk*>(&table)[i] = reinterpret_cast<chunk*>(&call.tables[job.table])[i];
    });
  } else {
    code.read_book(gpu_block{}, job.frame, layout);
    code.build(gpu_block{}, table);
  }

  encoded_tile tile;
  if (has_tile) tile = encode_tile(gpu_warp{}, work, input, layout.bytes_in(tile_index), table);
  if (gpu_warp::lane() == 0) payload_bytes[warp] = tile.entry.bytes;
  __syncthreads();

  auto const bytes_below = [&](u32 end) {
    return gpu_warp::sum([&](u32 lane) { return lane < end ? payload_bytes[lane] : 0; });
  };
  frame_totals& totals = call.totals[job_index];
  if (warp == 0) {
    u32 const bytes = bytes_below(encode_warps);
    placement_scan const scan{call.scan_states + job.first_block, group};
    u64 const offset = layout.payloads_at() + scan.bytes_before(bytes);
    if (threadIdx.x == 0) {
      group_offset = offset;
      if (group == job.blocks() - 1) totals.frame_bytes = offset + bytes;
    }
  }
  __syncthreads();

  if (!has_tile) return;
  tile.entry.offset = group_offset + bytes_below(warp);
  u64 const terms = write_tile(work, tile, job.frame, layout.entry_at(tile_index));
  if (gpu_warp::lane() == 0) atomic_add(&totals.checksum, terms);
}

/// `descriptor_words` is null for a lone job, whose descriptor is `only`.
__global__ void seal_frames(encode_call call, u64 const* descriptor_words,
                            __grid_constant__ stored_descriptor const only) {
  array_job const job = call.jobs.at(blockIdx.x);
  frame_totals const totals = call.totals[blockIdx.x];
  u64 const* const words =
      descriptor_words != nullptr ? descriptor_words + job.descriptor_at : only.words;
  write_header(gpu_warp{}, job.frame, words, job.header_bytes, totals.frame_bytes, totals.checksum);
  if (job.length != nullptr && threadIdx.x == 0) *job.length = totals.frame_bytes;
}

constexpr u32 encode_shared_bytes = encode_warps * sizeof(encode_workspace);

}  // namespace

gpu_encoder::gpu_encoder() : multiprocessors_{device_attribute(cudaDevAttrMultiProcessorCount)} {
  load_kernel(plan_frames);
  load_kernel(encode_tiles);
  load_kernel(seal_frames);
  allow_shared_bytes(encode_tiles, encode_shared_bytes);
}

void gpu_encoder::enqueue(std::span<encode_job const> jobs, call_memory& memory,
                          stream_ref stream) const {
  std::vector<array_job> arrays;
  std::vector<u64> descriptor_words;
  arrays.reserve(jobs.size());
  u64 blocks = 0;
  u32 tables = 0;
  for (encode_job const& job : jobs) {
    bool const keeps_table = job.input_bytes >= tuning::min_bytes_for_kept_table;
    arrays.push_back({job.input, job.input_bytes, job.frame, job.length, grid_size(blocks),
                      job.descriptor.header_bytes(), keeps_table ? tables++ : no_table,
                      static_cast<u32>(descriptor_words.size())});
    descriptor_words.insert(descriptor_words.end(), job.descriptor.words,
                            job.descriptor.words + job.descriptor.count);
    blocks += arrays.back().blocks();
  }

  u32 const count = grid_size(jobs.size());
  u32 const tile_blocks = grid_size(blocks);
  encode_call call{{nullptr, count, arrays.front()}, nullptr, nullptr, nullptr};
  call.tables = static_cast<encode_table*>(memory.scratch(
      tables * sizeof(encode_table) + count * sizeof(frame_totals) + blocks * sizeof(u64)));
  call.totals = reinterpret_cast<frame_totals*>(call.tables + tables);
  call.scan_states = reinterpret_cast<u64*>(call.totals + count);
  u64 const* uploaded_words = nullptr;
  if (count > 1) {
    call.jobs.table = memory.upload(arrays);
    uploaded_words = memory.upload(descriptor_words);
  }

  u32 const plan_threads =
      count <= multiprocessors_ ? tuning::plan_threads_alone : tuning::plan_threads_in_crowd;
  launch(plan_frames, {count, plan_threads}, stream, call);
  if (tile_blocks > 0) {
    launch(encode_tiles, {tile_blocks, encode_warps * warp_lanes, encode_shared_bytes}, stream,
           call);
  }
  launch(seal_frames, {count, warp_lanes}, stream, call, uploaded_words, jobs.front().descriptor);
}

}  // namespace gapless::detail::lossless
