// The two kernels that turn slots (gpu_pack.cuh) into a finished frame, and the one that clears
// their scratch. All use programmatic dependent launch where the GPU has it.
//
// `index_pages` gives each warp a page of 64 tiles. A decoupled look-back prefix sum (Merrill and
// Garland, 2016) turns the pages' sizes into offsets, and the warp writes its page of the index.
// It also notes the tile with which each segment starts.
//
// `pack_payloads` is a persistent kernel that compacts the payloads in place. The packed bytes are
// cut into *segments* of `segment_bytes`. A block gathers one segment from the slots into
// registers, adds it to the checksum, and stores it.
//
// Invariants
//   - A payload only ever moves towards the front. A segment therefore overwrites only bytes that
//     it or an earlier segment reads, and its block waits for those reads before it stores.
//   - Pages and segments are taken in order from atomic counters, so whatever a warp waits for is
//     already running, and the waits cannot deadlock.
//   - The codec's kernel waits for the clearing before it calls `pdl_trigger`, so the counters may
//     be used before `pdl_wait`.
//   - Whichever block is the last to leave a frame writes that frame's header.

#include <tuple>
#include <vector>

#include "codec/common/gpu_pack.cuh"
#include "core/per_gpu.hpp"
#include "simt/atomic_word.hpp"
#include "simt/lookback_scan.cuh"

namespace gapless::detail::common {
namespace {

using device_word = cuda::atomic_ref<u64, cuda::thread_scope_device>;

/// A kernel rather than a memset, so that the next one can be launched while it runs.
__global__ void __launch_bounds__(tuning::pack_threads) clear_words(u64* words, u64 count) {
  pdl_wait();
  pdl_trigger();
  u64 const index = u64{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < count) words[index] = 0;
}

constexpr u32 index_threads = tuning::index_warps * warp_lanes;

__global__ void __launch_bounds__(index_threads)
    index_pages(__grid_constant__ job_list<pack_job> const jobs, pack_scratch scratch) {
  u32 const lane = gpu_warp::lane();
  u32 const work_index =
      gpu_warp::broadcast_lane0(lane == 0 ? atomicAdd(&scratch.counters->pages, 1) : 0);
  pdl_trigger();
  pdl_wait();
  if (work_index >= scratch.pages) return;
  u32 const index = jobs.index_for(work_index, &pack_job::first_page);
  pack_job const& job = jobs[index];
  paged_layout const layout = job.frame.layout;
  u32 const page = work_index - job.first_page;

  // A lane takes two tiles.
  slot_word* const slots = scratch.slots + job.first_tile + page * page_tiles + 2 * lane;
  bool const has[] = {2 * lane < layout.tiles_in(page), 2 * lane + 1 < layout.tiles_in(page)};
  slot_word const tile_slots[] = {has[0] ? slots[0] : slot_word{}, has[1] ? slots[1] : slot_word{}};
  gpu_warp::lanes<u32> before{tile_slots[0].count() + tile_slots[1].count()};
  u32 const bytes = gpu_warp::scan(before);
  lookback_scan const scan{scratch.page_states + job.first_page};
  scan.publish_aggregate(page, bytes);
  if (has[0]) slots[0] = slot_word::of(tile_slots[0].offset(), before.own);
  if (has[1]) slots[1] = slot_word::of(tile_slots[1].offset(), before.own + tile_slots[0].count());
  u64 const start = scan.exclusive_prefix(page, bytes);

  u64 tile_start = start + before.own;
  GAPLESS_UNROLL
  for (u32 i = 0; i < 2; ++i) {
    u64 const tile_end = tile_start + tile_slots[i].count();
    for (u64 segment = ceil_div(tile_start, segment_bytes); segment * segment_bytes < tile_end;
         ++segment)
      scratch.segment_states[job.first_segment + segment].first_tile =
          page * page_tiles + 2 * lane + i;
    tile_start = tile_end;
  }

  // Each lane now writes one word of the page's index. The last page also writes the padding.
  bool const is_last = page + 1 == layout.pages();
  gpu_warp::lanes<u32> const sizes{tile_slots[0].count() | tile_slots[1].count() << 16};
  u64 word = join_words(gpu_warp::broadcast(sizes, (2 * lane - 2) % warp_lanes),
                        gpu_warp::broadcast(sizes, (2 * lane - 1) % warp_lanes));
  word = lane == 0 ? start : lane <= page_tiles / 4 ? word : 0;
  u64 const at = layout.page_at(page) + 8 * lane;
  bool const writes = at < (is_last ? layout.payloads_at() : layout.page_at(page + 1));
  if (writes) store_u64(job.frame.bytes + at, word);
  u64 const partial_checksum =
      gpu_warp::sum([&](u32) { return writes ? word_checksum(word, at / 8) : 0; });
  if (lane != 0) return;
  atomic_word::add(scratch.frames[index].checksum, partial_checksum);
  scratch.page_starts[work_index] = start;
  if (is_last) scratch.frames[index].payload_bytes = start + bytes;
}

/// One frame's payloads: where each is, and where it belongs.
struct payload_map {
  u8 const* payloads;
  u64 const* page_starts;
  slot_word const* slots;
  u32 tiles;
  u64 bytes;

  [[nodiscard]] GAPLESS_INLINE u64 start_of(u32 tile) const {
    return tile == tiles ? bytes : page_starts[tile / page_tiles] + slots[tile].count();
  }

  /// The tile in [first, last] that holds byte `offset`.
  [[nodiscard]] GAPLESS_INLINE u32 find(u64 offset, u32 first, u32 last) const {
    while (first < last) {
      u32 const middle = last - (last - first) / 2;
      if (start_of(middle) <= offset) {
        first = middle;
      } else {
        last = middle - 1;
      }
    }
    return first;
  }

  /// The last tile whose slot starts at or before `offset`, by a whole warp.
  [[nodiscard]] GAPLESS_INLINE u32 find_slot(u64 offset) const {
    return warp_search_last(tiles,
                            [&](u32 tile) { return tile == 0 || slots[tile].offset() <= offset; });
  }

  /// Gathers `Count` vec16s of packed bytes from `offset` on. They come from tiles in [tile, last].
  template <u32 Count>
  GAPLESS_INLINE void gather(u64 offset, u32 tile, u32 last, vec16 (&packed)[Count]) const {
    using bytes16 = unsigned __int128;
    u8 const* from = nullptr;  // the next byte, or null past the last payload
    u32 left = 0;              // the bytes that remain in its payload
    auto const enter = [&](u64 at) {
      from = nullptr;
      left = Count * vec_bytes;
      if (at >= bytes) return;
      if (start_of(tile + 1) <= at) tile = find(at, tile + 1, last);
      from = payloads + slots[tile].offset() + (at - start_of(tile));
      left = static_cast<u32>(start_of(++tile) - at);
    };

    // Whatever follows a payload in its slot is read too, and then replaced.
    auto const read = [&]() -> bytes16 {
      if (from == nullptr) return 0;
      auto const skew = static_cast<u32>(reinterpret_cast<std::uintptr_t>(from) % 4);
      u32 words[5];
      GAPLESS_UNROLL
      for (u32 i = 0; i < 5; ++i) words[i] = load<u32>(from - skew + 4 * i);
      vec16 value;
      GAPLESS_UNROLL
      for (u32 i = 0; i < 4; ++i)
        value.word[i] = funnel_shift_right(words[i], words[i + 1], 8 * skew);
      return bit_cast<bytes16>(value);
    };

    enter(offset);
    if (from != nullptr) {  // so that the thread waits for memory once
      gpu_warp::prefetch_l2(from + min(left, Count * vec_bytes / 2));
      gpu_warp::prefetch_l2(from + min(left, Count * vec_bytes));
      if (left < Count * vec_bytes && tile < tiles)
        gpu_warp::prefetch_l2(payloads + slots[tile].offset());
    }
    GAPLESS_UNROLL
    for (u32 i = 0; i < Count; ++i) {
      bytes16 value = read();
      u32 filled = 0;
      while (filled + left < vec_bytes) {
        filled += left;
        enter(offset + i * vec_bytes + filled);
        value = (value & ((bytes16{1} << 8 * filled) - 1)) | read() << 8 * filled;
      }
      left -= vec_bytes - filled;
      if (from != nullptr) from += vec_bytes - filled;
      packed[i] = bit_cast<vec16>(value);
    }
  }
};

/// Writes the preface, the header and the length. `partial_checksum` covers all that follows them.
GAPLESS_INLINE void finalize_frame(paged_frame const& frame, preface const& first_words,
                                   u64 frame_bytes, u64 partial_checksum) {
  u32 const at = frame.layout.header_bytes;
  u32 const words = frame.layout.words_before_index();
  u64 const checksum =
      partial_checksum + gpu_warp::sum([&](u32 i) {
        return i < words ? word_checksum(first_words.stored_word(i), at / 8 + i) : 0;
      });
  write_header(gpu_warp{}, frame.bytes, frame.descriptor.words, at, frame_bytes, checksum,
               frame.layout.version);
  gpu_warp::for_each(words, [&](u32 i) {
    store_u64(frame.bytes + at + 8 * i, first_words.stored_word(i));
    if (i == 0 && frame.length != nullptr) *frame.length = frame_bytes;
  });
}

/// The segments [first, end) that read the bytes which a segment overwrites.
struct segment_range {
  u32 first;
  u32 end;
};

/// A whole warp calls this. It leaves out the segment itself.
GAPLESS_INLINE segment_range readers_of(payload_map const& map, u32 segment) {
  if (segment == 0) return {};
  u64 const first = u64{segment} * segment_bytes;
  u64 const start = map.start_of(map.find_slot(first));
  u64 const end = map.start_of(map.find_slot(first + segment_bytes - 1) + 1);
  return {static_cast<u32>(start / segment_bytes),
          static_cast<u32>(min<u64>(ceil_div(end, segment_bytes), segment))};
}

/// The threads that move bytes, and one more warp that makes sure that they may.
constexpr u32 pack_block_threads = tuning::pack_threads + warp_lanes;

/// Packs one segment, and returns this thread's part of its checksum. The whole block calls this.
/// Before the segment is stored, `next_segment` gets the block's next one.
GAPLESS_INLINE u64 pack_segment(pack_job const& job, pack_scratch const& scratch,
                                payload_map const& map, u64 packed_bytes, u32 segment,
                                u32& next_segment) {
  segment_state* const states = scratch.segment_states + job.first_segment;
  bool const is_guard = gpu_warp::index() == tuning::pack_threads / warp_lanes;
  u64 const first = u64{segment} * segment_bytes;
  u64 const offset = first + threadIdx.x * tuning::pack_vecs_per_thread * vec_bytes;
  vec16 held[tuning::pack_vecs_per_thread] = {};
  segment_range readers{};
  if (is_guard) {
    readers = readers_of(map, segment);
  } else {
    map.gather(offset, states[segment].first_tile,
               first + segment_bytes < map.bytes ? states[segment + 1].first_tile : map.tiles - 1,
               held);
  }
  __syncthreads();

  using device_flag = cuda::atomic_ref<u32, cuda::thread_scope_device>;
  if (threadIdx.x == 0) device_flag{states[segment].is_read}.store(1, cuda::memory_order_release);
  if (threadIdx.x == warp_lanes) next_segment = atomicAdd(&scratch.counters->segments, 1);
  for (u32 other = readers.first + gpu_warp::lane(); other < readers.end; other += warp_lanes) {
    while (device_flag{states[other].is_read}.load(cuda::memory_order_acquire) == 0)
      __nanosleep(100);
  }
  __syncthreads();

  u64 const payloads_at = job.frame.layout.payloads_at();
  u64 partial_checksum = 0;
  GAPLESS_UNROLL
  for (u32 i = 0; i < tuning::pack_vecs_per_thread; ++i) {
    u64 const at = offset + i * vec_bytes;
    if (is_guard || at >= packed_bytes) break;
    store_vec(job.frame.bytes + payloads_at + at, held[i]);
    partial_checksum += vec_checksum(held[i], payloads_at + at);
  }
  return partial_checksum;
}

__global__ void __launch_bounds__(pack_block_threads)
    pack_payloads(__grid_constant__ job_list<pack_job> const jobs, pack_scratch scratch) {
  __shared__ u32 next_segment;
  __shared__ u64 warp_checksums[pack_block_threads / warp_lanes];
  gpu_block::for_each(1, [&](u32) { next_segment = atomicAdd(&scratch.counters->segments, 1); });
  pdl_wait();
  while (next_segment < scratch.segments) {
    u32 const index = jobs.index_for(next_segment, &pack_job::first_segment);
    pack_job const& job = jobs[index];
    frame_progress& frame = scratch.frames[index];
    u64 const payloads_at = job.frame.layout.payloads_at();
    payload_map const map{job.frame.bytes + payloads_at, scratch.page_starts + job.first_page,
                          scratch.slots + job.first_tile, job.frame.layout.tiles,
                          frame.payload_bytes};
    u64 const packed_bytes = job.frame.layout.frame_bytes(map.bytes) - payloads_at;
    auto const segments = static_cast<u32>(ceil_div(packed_bytes, segment_bytes));

    u32 packed = 0;
    u64 partial_checksum = 0;
    for (; next_segment - job.first_segment < segments; ++packed) {
      partial_checksum += pack_segment(job, scratch, map, packed_bytes,
                                       next_segment - job.first_segment, next_segment);
    }
    bool const is_spare = next_segment < job.end_segment;  // only a longer frame would need it
    partial_checksum = gpu_warp::sum([&](u32) { return partial_checksum; });
    if (gpu_warp::lane() == 0) warp_checksums[threadIdx.x / warp_lanes] = partial_checksum;
    __syncthreads();
    if (threadIdx.x == warp_lanes && is_spare) {
      atomicMax(&scratch.counters->segments, job.end_segment);
      next_segment =
          index + 1 == jobs.count ? job.end_segment : atomicAdd(&scratch.counters->segments, 1);
    }
    if (gpu_warp::index() == 0 && packed != 0) {
      partial_checksum = gpu_warp::sum([&](u32 warp) {
        return warp < pack_block_threads / warp_lanes ? warp_checksums[warp] : 0;
      });
      u64 all_packed = 0;
      if (gpu_warp::lane() == 0) {
        atomic_word::add(frame.checksum, partial_checksum);
        all_packed =
            device_word{frame.segments_packed}.fetch_add(packed, cuda::memory_order_acq_rel) +
            packed;
      }
      __syncwarp();
      if (gpu_warp::broadcast_lane0(all_packed) == segments) {
        finalize_frame(job.frame, frame.first_words, payloads_at + packed_bytes,
                       device_word{frame.checksum}.load(cuda::memory_order_relaxed));
      }
    }
    __syncthreads();
  }
}

struct pack_kernels {
  explicit pack_kernels(int /*ordinal*/) {
    load_kernel(clear_words);
    load_kernel(index_pages);
  }

  bool use_pdl = supports_pdl(pack_payloads);
  u32 blocks = resident_blocks(pack_payloads, pack_block_threads, 0);
};

}  // namespace

void gpu_packing::load(int ordinal) { std::ignore = per_gpu<pack_kernels>::of(ordinal); }

gpu_packing::gpu_packing(std::span<paged_frame const> frames, codec_call const& call)
    : call_{call} {
  std::vector<pack_job> jobs;
  jobs.reserve(frames.size());
  pack_scratch& scratch = scratch_;
  for (paged_frame const& frame : frames) {
    u32 const end_segment = grid_size(scratch.segments + segments_in(frame.layout));
    jobs.push_back({frame, scratch.tiles, scratch.pages, scratch.segments, end_segment});
    scratch.tiles = grid_size(u64{scratch.tiles} + frame.layout.tiles);
    scratch.pages += frame.layout.pages();
    scratch.segments = end_segment;
  }

  void* const words = call.memory.scratch(
      scratch_bytes(jobs.size(), scratch.tiles, scratch.pages, scratch.segments));
  u64 const zeroed =
      zeroed_scratch_bytes(jobs.size(), scratch.pages, scratch.segments) / sizeof(u64);
  launch(clear_words,
         {grid_size(ceil_div(zeroed, tuning::pack_threads)), tuning::pack_threads, 0,
          per_gpu<pack_kernels>::of(call.ordinal).use_pdl},
         call.stream, static_cast<u64*>(words), zeroed);
  scratch.counters = static_cast<work_counters*>(words);
  scratch.frames = reinterpret_cast<frame_progress*>(scratch.counters + 1);
  scratch.page_states = reinterpret_cast<u64*>(scratch.frames + jobs.size());
  scratch.segment_states = reinterpret_cast<segment_state*>(scratch.page_states + scratch.pages);
  scratch.page_starts = reinterpret_cast<u64*>(scratch.segment_states + scratch.segments);
  scratch.slots = reinterpret_cast<slot_word*>(scratch.page_starts + scratch.pages);
  jobs_ = list_jobs(jobs, call.memory);
}

void gpu_packing::finish() const {
  pack_kernels const& kernels = per_gpu<pack_kernels>::of(call_.ordinal);
  if (scratch_.pages != 0) {
    launch(index_pages,
           {ceil_div(scratch_.pages, tuning::index_warps), index_threads, 0, kernels.use_pdl},
           call_.stream, jobs_, scratch_);
  }
  launch(pack_payloads,
         {min(kernels.blocks, scratch_.segments), pack_block_threads, 0, kernels.use_pdl},
         call_.stream, jobs_, scratch_);
}

}  // namespace gapless::detail::common
