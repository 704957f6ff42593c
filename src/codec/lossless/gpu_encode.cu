// The lossless encoder's kernels: single-pass compression, in which a decoupled look-back prefix
// sum (simt/lookback_scan.cuh) turns the tiles' compressed sizes into offsets in the frame.
//
//   sample_frame  For a single large array only: several blocks each histogram part of its sample.
//   plan_frames   One block per array samples it, or sums those histograms, and writes its code
//                 book (planner.hpp). Another chooses its value map (map_planner.hpp), at the same
//                 time. Extra blocks zero the scan's status words.
//   encode_tiles  A persistent kernel. Each warp takes its next tile from an atomic counter, unless
//                 there is a warp for every tile. It loads the tile into shared memory with
//                 cp.async, and codes it there (encode_tile.hpp). It sums the checksum as it writes
//                 the payload. An array's last block to finish writes the header.
//
// The host does not know whether a frame has a value map, so it launches `encode_tiles` twice: for
// the frames with none, and then for the others. The blocks of the wrong kind leave at once. In one
// kernel, the `patched` mode made the other modes spill registers, and cost them up to a sixth.
//
// Where the GPU has programmatic dependent launch, the later kernels may start before
// their predecessor here has finished. A thread block cluster could sample and plan in one kernel,
// but its launch waits for other streams' kernels to end even while multiprocessors are free.
//
// The look-back is deferred by one tile, because a warp that ran it at once would spend a third of
// its time waiting. The warp publishes the tile's size, holds the payload in registers as its
// pending tile, and codes the next tile. By then the earlier tiles have usually published theirs.
//
// Invariants
//   - The frame depends only on the input, never on the grid or on which warp ran first.
//   - Apart from what the planners read, and a tile on which Huffman coding or `patched` fails, the
//     input is read once. Each payload is written once, at its final offset.
//   - plan_frames resets all scratch state, so a captured graph can be replayed.

#include <vector>

#include "codec/lossless/encode_patched.hpp"
#include "codec/lossless/gpu.hpp"
#include "codec/lossless/map_planner.hpp"
#include "codec/lossless/tuning.hpp"
#include "simt/atomic_word.hpp"
#include "simt/job_list.cuh"
#include "simt/launch.cuh"
#include "simt/lookback_scan.cuh"

namespace gapless::detail::lossless {
namespace {

using tuning::encode_warps;

/// The kernels' form of an encode_job. It is small, because a batch uploads one for each array.
struct array_job {
  u8 const* input;
  u64 input_bytes;
  u8* frame;
  u64* length;
  u64 first_state;  ///< In `encode_call::scan_states`.
  u32 first_block;
  u32 blocks;
  u32 header_bytes;
  u32 descriptor_at;  ///< In `encode_call::descriptor_words`.

  [[nodiscard]] constexpr frame_layout layout() const { return {header_bytes, input_bytes}; }

  [[nodiscard]] constexpr u8 const* input_of(u32 tile) const {
    return input + u64{tile} * tile_bytes;
  }

  /// Whether it has a warp for every tile. Its warps then take the tiles in the order of the grid,
  /// and need no counter. Like CUB's scan, this relies on a GPU starting blocks in that order.
  [[nodiscard]] constexpr bool is_one_wave() const {
    return layout().tiles() <= u64{blocks} * encode_warps;
  }
};

struct frame_progress {
  u64 checksum;
  u64 frame_bytes;
  u32 tile_counter;
  u32 blocks_finished;
  u64 map_checksum;  ///< Of the value map and the dictionary, if another block plans those.
};

/// The jobs of one call, and its scratch.
struct encode_call {
  job_list<array_job> jobs;
  u64 const* descriptor_words;  ///< Null for a single job, which uses `only_descriptor`.
  stored_descriptor only_descriptor;
  frame_progress* progress;  ///< By job.
  u64* scan_states;          ///< By tile.
  u64 all_tiles;
  u32 map_blocks;  ///< In plan_frames: one for each job, or none if no job plans a map.
};

/// The sampling blocks' histograms. They borrow the frame's payload area, which is unused until
/// encode_tiles runs, except for the dictionary.
GAPLESS_INLINE u32* counts_in(array_job const& job) {
  u8* const room = job.frame + job.layout().payloads_at() + 8 * max_dictionary_entries;
  return reinterpret_cast<u32*>(room + (0 - reinterpret_cast<std::uintptr_t>(room)) % sizeof(u32));
}
static_assert(8 * max_dictionary_entries +
                  tuning::sample_blocks * planner::histogram_bins * sizeof(u32) <
              tuning::shared_sample_bytes);

__global__ void __launch_bounds__(tuning::plan_threads_small_batch) sample_frame(array_job job) {
  __shared__ planner plan;

  pdl_trigger();
  plan.take_sample(gpu_block{}, job.input, job.input_bytes,
                   {blockIdx.x, tuning::sample_blocks, blockDim.x});
  u32* const counts = counts_in(job) + blockIdx.x * planner::histogram_bins;
  gpu_block::for_each(planner::histogram_bins, [&](u32 i) { counts[i] = plan.bin(i); });
}

/// Writes an array's value map and dictionary, and their checksum.
GAPLESS_INLINE void plan_map(map_planner& plan, array_job const& job, frame_progress& progress) {
  frame_layout const layout = job.layout();
  if (!plans_a_map(job.input_bytes)) return;
  u8* const dictionary = job.frame + layout.payloads_at();
  value_map const map = plan.plan(gpu_block{}, job.input, job.input_bytes, dictionary);
  if (threadIdx.x >= warp_lanes) return;
  u64 const checksum = gpu_warp::sum([&](u32 lane) {
    u64 sum = lane == 0 ? word_checksum(bit_cast<u64>(map), layout.map_at() / 8) : 0;
    for (u32 at = 8 * lane; at < map.dictionary_bytes(); at += 8 * warp_lanes)
      sum += word_checksum(load_u64_inline(dictionary + at), (layout.payloads_at() + at) / 8);
    return sum;
  });
  if (threadIdx.x != 0) return;
  store_u64(job.frame + layout.map_at(), bit_cast<u64>(map));
  progress.map_checksum = checksum;
}

/// The first blocks plan one array's code each, the next ones its map, and the rest zero the scan's
/// status words. With `is_sampled`, the histograms come from sample_frame.
__global__ void __launch_bounds__(tuning::plan_threads_small_batch)
    plan_frames(encode_call call, bool is_sampled) {
  __shared__ union {
    planner code;
    map_planner map;
  } planners;
  __shared__ code_book book;
  planner& plan = planners.code;

  pdl_trigger();
  u32 const index = blockIdx.x;
  if (u32 const mapped = index - call.jobs.count; mapped < call.map_blocks)
    return plan_map(planners.map, call.jobs.at(mapped), call.progress[mapped]);
  if (index >= call.jobs.count) {
    u64 const first =
        u64{index - call.jobs.count - call.map_blocks} * tuning::states_reset_per_block;
    u64 const end = min(first + tuning::states_reset_per_block, call.all_tiles);
    for (u64 i = first + threadIdx.x; i < end; i += blockDim.x) call.scan_states[i] = 0;
    return;
  }
  array_job const job = call.jobs.at(index);
  frame_layout const layout = job.layout();
  if (is_sampled) {
    pdl_wait();
    plan.start_from(gpu_block{}, [counts = counts_in(job)](u32 i) {
      u32 sum = 0;
      GAPLESS_UNROLL
      for (u32 block = 0; block < tuning::sample_blocks; ++block)
        sum += __ldcg(&counts[block * planner::histogram_bins + i]);
      return sum;
    });
  } else if (layout.has_code_book()) {
    plan.take_sample(gpu_block{}, job.input, job.input_bytes, {0, 1, blockDim.x});
  }
  if (layout.has_code_book()) plan.plan(gpu_block{}, book);
  if (threadIdx.x >= warp_lanes) return;
  u64 const partial_checksum =
      write_book_and_padding(gpu_warp{}, book, job.frame, layout, plans_a_map(job.input_bytes));
  if (threadIdx.x != 0) return;
  frame_progress& progress = call.progress[index];
  progress.checksum = partial_checksum;
  progress.frame_bytes = layout.payloads_at();
  progress.tile_counter = progress.blocks_finished = 0;
  if (!plans_a_map(job.input_bytes)) progress.map_checksum = 0;
}

/// Lane 0 writes the entry. Returns this lane's partial checksum.
GAPLESS_INLINE u64 write_entry(u8* frame, frame_layout layout, u32 tile, index_entry const& entry) {
  if (gpu_warp::lane() != 0) return 0;
  store_u64(frame + layout.entry_at(tile), entry.pack());
  return word_checksum(entry.pack(), layout.entry_at(tile) / 8);
}

/// A coded tile that a warp holds in registers until its offset in the frame is known.
class pending_tile {
 public:
  [[nodiscard]] GAPLESS_INLINE bool is_empty() const { return tile_ == none; }

  GAPLESS_INLINE void hold(u32 tile, encoded_tile const& coded, encode_workspace const& work) {
    tile_ = tile;
    entry_ = coded.entry.pack();
    for_each_vec([&](vec16& value, u32 at) { value = load<vec16>(coded.find(work, at)); });
  }

  /// Returns the payload's offset, which may wait for earlier tiles. The last tile also records the
  /// frame's length.
  GAPLESS_INLINE u64 look_back(lookback_scan const& scan, frame_layout layout, u32 dictionary_bytes,
                               frame_progress& progress) const {
    u64 const offset =
        layout.payloads_at() + dictionary_bytes + scan.exclusive_prefix(tile_, bytes());
    if (tile_ == layout.tiles() - 1 && gpu_warp::lane() == 0)
      progress.frame_bytes = offset + bytes();
    return offset;
  }

  /// Writes the payload and the index entry. Returns this lane's partial checksum.
  GAPLESS_INLINE u64 write(u8* frame, frame_layout layout, u64 offset) {
    u64 partial_checksum = 0;
    for_each_vec([&](vec16 const& value, u32 at) {
      // This avoids store_vec, whose unaligned path is a function call. Only half of the registers
      // survive a call, so the pending tile would spill.
      if (is_aligned<vec16>(frame)) {
        store(frame + offset + at, value);
      } else {
        store_u64(frame + offset + at, element<8>(value, 0));
        store_u64(frame + offset + at + 8, element<8>(value, 1));
      }
      partial_checksum += vec_checksum(value, offset + at);
    });
    index_entry entry = index_entry::unpack(entry_);
    entry.set_offset(offset, layout);
    return partial_checksum + write_entry(frame, layout, tile_, entry);
  }

 private:
  static constexpr u32 none = ~0U;

  [[nodiscard]] GAPLESS_INLINE u32 bytes() const { return index_entry::unpack(entry_).bytes; }

  /// Unrolled, since only a constant index keeps an array in registers.
  template <class Body>
  GAPLESS_INLINE void for_each_vec(Body const& body) {
    u32 const first = gpu_warp::lane() * vec_bytes;
    GAPLESS_UNROLL
    for (u32 row = 0; row < tile_rows; ++row) {
      u32 const at = first + row * row_bytes;
      if (at >= bytes()) break;
      body(rows_[row], at);
    }
  }

  vec16 rows_[tile_rows];
  u64 entry_ = 0;
  u32 tile_ = none;
};

/// One warp's main loop: encodes tiles until the array has none left. The fetch of the first,
/// `tile`, has already started. Returns this lane's partial checksum.
template <bool HasMap>
GAPLESS_INLINE u64 encode_from(u32 tile, array_job const& job, encode_workspace& work,
                               encode_table const& table, map_encoder const& mapping,
                               lookback_scan const& scan, frame_progress& progress) {
  frame_layout const layout = job.layout();
  pending_tile pending;
  u64 partial_checksum = 0;
  while (true) {
    bool const has_tile = tile < layout.tiles();
    encoded_tile coded;
    u32 next_in_lane0 = tile;
    if (has_tile) {
      if constexpr (HasMap) {
        coded = encode_mapped_tile(gpu_warp{}, work, job.input_of(tile), layout.bytes_in(tile),
                                   table, mapping, tile);
      } else {
        coded = encode_tile(gpu_warp{}, work, job.input_of(tile), layout.bytes_in(tile), table);
      }
      scan.publish_aggregate(tile, coded.entry.bytes);
      if (gpu_warp::lane() == 0)
        next_in_lane0 = job.is_one_wave() ? ~0U : atomicAdd(&progress.tile_counter, 1);
    }

    // An all-zero tile has no payload and needs no offset. Its index entry is written at once, it
    // skips the look-back, and the pending tile stays in registers. Two kinds still look back: one
    // tile in `max_tiles_without_prefix`, so that a long run of zeros still publishes prefixes, and
    // the last tile, whose end offset is the frame's length.
    bool const skips_lookback = has_tile && coded.entry.bytes == 0 && tile != layout.tiles() - 1 &&
                                tile % tuning::max_tiles_without_prefix != 0;
    bool const writes_pending = !skips_lookback && !pending.is_empty();

    // The atomic's result is first used after the look-back, so their round trips to L2 overlap.
    // The next tile is then prefetched while the pending one is written.
    u64 const offset =
        writes_pending
            ? pending.look_back(scan, layout, HasMap ? mapping.map.dictionary_bytes() : 0, progress)
            : 0;
    u32 const next_tile = gpu_warp::broadcast_lane0(next_in_lane0);
    bool const has_next = next_tile < layout.tiles();
    if (writes_pending) {
      if (has_next)
        gpu_warp::prefetch_range_l2(job.input_of(next_tile), layout.bytes_in(next_tile));
      partial_checksum += pending.write(job.frame, layout, offset);
    }
    if (!has_tile) return partial_checksum;

    if (skips_lookback) {
      coded.entry.set_offset(0, layout);
      partial_checksum += write_entry(job.frame, layout, tile, coded.entry);
    } else {
      pending.hold(tile, coded, work);
    }
    __syncwarp();
    tile = next_tile;
    if (has_next) fetch_tile(gpu_warp{}, work, job.input_of(tile), layout.bytes_in(tile));
  }
}

/// One warp of each block calls this when the block is done. The last one writes the header.
GAPLESS_INLINE void finish_block(encode_call const& call, array_job const& job,
                                 frame_progress& progress) {
  cuda::atomic_ref<u32, cuda::thread_scope_device> const blocks_finished{progress.blocks_finished};
  u32 finished = 0;
  if (gpu_warp::lane() == 0)
    finished = blocks_finished.fetch_add(1, cuda::memory_order_acq_rel) + 1;
  __syncwarp();
  if (gpu_warp::broadcast_lane0(finished) < job.blocks) return;

  u64 const frame_bytes = __ldcg(&progress.frame_bytes);
  u64 const* const words = call.descriptor_words != nullptr
                               ? call.descriptor_words + job.descriptor_at
                               : call.only_descriptor.words;
  write_header(gpu_warp{}, job.frame, words, job.header_bytes, frame_bytes,
               __ldcg(&progress.checksum) + __ldcg(&progress.map_checksum));
  if (job.length != nullptr && gpu_warp::lane() == 0) *job.length = frame_bytes;
}

/// Whether plan_frames, which has ended, gave the job a value map.
GAPLESS_INLINE bool has_map(array_job const& job) {
  return plans_a_map(job.input_bytes) && __ldcg(job.frame + job.layout().map_at()) != 0;
}

template <bool HasMap>
__global__ void __launch_bounds__(encode_warps* warp_lanes, tuning::encode_blocks_per_sm)
    encode_tiles(__grid_constant__ encode_call const call) {
  extern __shared__ encode_workspace encode_workspaces[];
  __shared__ encode_table table;
  __shared__ canonical_code code;
  __shared__ map_encoder mapping;
  __shared__ array_job job;  // here rather than in registers, which the pending tile needs

  u32 const job_index = call.jobs.index_for(blockIdx.x);
  gpu_block::for_each(1, [&](u32) { job = call.jobs.at(job_index); });
  if constexpr (HasMap) {
    // The first launch began this one only once the plans were made. One block always waits for it,
    // so that later work in the stream does too.
    bool const is_idle = !has_map(job);
    if (!is_idle || blockIdx.x == 0) pdl_wait();
    if (is_idle) return;
  }
  frame_progress& progress = call.progress[job_index];
  encode_workspace& work = encode_workspaces[gpu_warp::index()];
  auto const fetch = [&](u32 index) {
    if (index < job.layout().tiles())
      fetch_tile(gpu_warp{}, work, job.input_of(index), job.layout().bytes_in(index));
  };

  // DRAM is idle while a single array is being planned, so its first tiles are on their way before
  // the wait for plan_frames.
  u32 tile = (blockIdx.x - job.first_block) * encode_warps + gpu_warp::index();
  if (job.is_one_wave()) {
    fetch(tile);
  } else if (call.jobs.count == 1) {
    gpu_warp::prefetch_range_l2(job.input_of(tile), tile_bytes);
  }
  if constexpr (!HasMap) {
    pdl_wait();
    pdl_trigger();
  }
  code.read_book(gpu_block{}, job.frame, job.layout());
  if (!HasMap && code.book.map.width != 0) return gpu_warp::cp_async_wait();

  // The first tile's asynchronous copy overlaps with building the table.
  if (!job.is_one_wave()) {
    tile =
        gpu_warp::broadcast_lane0(gpu_warp::lane() == 0 ? atomicAdd(&progress.tile_counter, 1) : 0);
    fetch(tile);
  }
  code.build(gpu_block{}, table);

  lookback_scan const scan{call.scan_states + job.first_state};
  if constexpr (HasMap) {
    if (threadIdx.x == 0) mapping.map = code.book.map;
    mapping.index.build(gpu_block{}, job.frame + job.layout().payloads_at(), code.book.map.entries);
  }
  u64 const lane_checksum = encode_from<HasMap>(tile, job, work, table, mapping, scan, progress);
  u64 const partial_checksum = gpu_warp::sum([&](u32) { return lane_checksum; });
  if (gpu_warp::lane() == 0) atomic_word::add(progress.checksum, partial_checksum);
  __syncthreads();
  if (threadIdx.x < warp_lanes) finish_block(call, job, progress);
}

constexpr u32 encode_threads = encode_warps * warp_lanes;
constexpr u32 encode_shared_bytes = encode_warps * sizeof(encode_workspace);

}  // namespace

gpu_encoder::gpu_encoder(int /*ordinal*/)
    : use_pdl_{supports_pdl(encode_tiles<false>)},
      multiprocessors_{device_attribute(cudaDevAttrMultiProcessorCount)} {
  load_kernel(sample_frame);
  load_kernel(plan_frames);
  allow_shared_bytes(encode_tiles<false>, encode_shared_bytes);
  allow_shared_bytes(encode_tiles<true>, encode_shared_bytes);
  resident_blocks_ = resident_blocks(encode_tiles<false>, encode_threads, encode_shared_bytes);
}

void gpu_encoder::enqueue(std::span<encode_job const> jobs, call_memory& memory,
                          stream_ref stream) const {
  encode_call call{};
  std::vector<array_job> arrays;
  std::vector<u64> descriptor_words;
  arrays.reserve(jobs.size());
  for (encode_job const& job : jobs) {
    arrays.push_back({job.input, job.input_bytes, job.frame, job.length, call.all_tiles, 0, 0,
                      job.descriptor.header_bytes(), static_cast<u32>(descriptor_words.size())});
    descriptor_words.insert(descriptor_words.end(), job.descriptor.words,
                            job.descriptor.words + job.descriptor.count);
    if (plans_a_map(job.input_bytes)) call.map_blocks = grid_size(jobs.size());
    call.all_tiles += arrays.back().layout().tiles();
  }
  u32 const blocks =
      share_blocks(std::span{arrays}, (jobs.size() == 1 ? 1 : batch_waves) * resident_blocks_,
                   encode_warps, [](array_job const& job) { return job.layout().tiles(); });

  u32 const count = grid_size(jobs.size());
  call.jobs = {nullptr, count, arrays.front()};
  call.only_descriptor = jobs.front().descriptor;
  static_assert(sizeof(frame_progress) == progress_bytes);
  call.progress =
      static_cast<frame_progress*>(memory.scratch(encoder_scratch_bytes(count, call.all_tiles)));
  call.scan_states = reinterpret_cast<u64*>(call.progress + count);
  if (count > 1) {
    call.jobs.table = memory.upload(arrays);
    call.descriptor_words = memory.upload(descriptor_words);
  }

  // Without programmatic dependent launch, one more launch would leave a gap on the GPU.
  bool const is_sampled =
      use_pdl_ && count == 1 && jobs.front().input_bytes >= tuning::shared_sample_bytes;
  if (is_sampled)
    launch(sample_frame, {tuning::sample_blocks, tuning::plan_threads_small_batch}, stream,
           arrays.front());
  u64 const reset_blocks = ceil_div(call.all_tiles, tuning::states_reset_per_block);
  u32 const plan_threads = count <= multiprocessors_ ? tuning::plan_threads_small_batch
                                                     : tuning::plan_threads_large_batch;
  launch(plan_frames,
         {grid_size(u64{count} + call.map_blocks + reset_blocks), plan_threads, 0, is_sampled},
         stream, call, is_sampled);
  launch_shape const shape{blocks, encode_threads, encode_shared_bytes, use_pdl_};
  launch(encode_tiles<false>, shape, stream, call);
  if (call.map_blocks != 0) launch(encode_tiles<true>, shape, stream, call);
}

}  // namespace gapless::detail::lossless
