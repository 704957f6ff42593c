// The two kernels that turn slots (gpu_pack.cuh) into a finished frame. Both use programmatic
// dependent launch where the GPU has it.
//
// `index_pages` gives each warp a page of 64 tiles. A decoupled look-back prefix sum (Merrill and
// Garland, 2016) turns the pages' sizes into offsets, and the warp writes its page of the index.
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
//   - Whichever block is the last to finish a segment of a frame writes that frame's header.

#include <tuple>
#include <vector>

#include "codec/common/gpu_pack.cuh"
#include "core/per_gpu.hpp"
#include "simt/lookback_scan.cuh"

namespace gapless::detail::common {
namespace {

using device_word = cuda::atomic_ref<u64, cuda::thread_scope_device>;

constexpr u32 index_threads = tuning::index_warps * warp_lanes;

__global__ void __launch_bounds__(index_threads)
    index_pages(__grid_constant__ job_list<pack_job> const jobs, pack_scratch scratch) {
  pdl_wait();
  pdl_trigger();
  u32 const lane = gpu_warp::lane();
  u32 const work_index =
      gpu_warp::broadcast_lane0(lane == 0 ? atomicAdd(&scratch.counters->pages, 1) : 0);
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
  atomic_add(&scratch.frames[index].checksum, partial_checksum);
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

  /// The same among all tiles, by a whole warp.
  [[nodiscard]] GAPLESS_INLINE u32 find(u64 offset) const {
    return warp_search_last(tiles, [&](u32 tile) { return start_of(tile) <= offset; });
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

__global__ void __launch_bounds__(tuning::pack_threads)
    pack_payloads(__grid_constant__ job_list<pack_job> const jobs, pack_scratch scratch) {
  __shared__ u32 next_segment;
  __shared__ u32 sources[2];  // the first and the last tile that the segment holds
  __shared__ u32 covered[2];  // the first and the last tile whose slot it overwrites
  __shared__ u64 block_checksum;
  u32 const warp = gpu_warp::index();
  pdl_wait();
  while (true) {
    __syncthreads();
    if (threadIdx.x == 0) {
      next_segment = atomicAdd(&scratch.counters->segments, 1);
      block_checksum = 0;
    }
    __syncthreads();
    u32 const work_index = next_segment;
    if (work_index >= scratch.segments) return;
    u32 const index = jobs.index_for(work_index, &pack_job::first_segment);
    pack_job const& job = jobs[index];
    frame_progress& frame = scratch.frames[index];
    u64 const payloads_at = job.frame.layout.payloads_at();
    u8* const payloads = job.frame.bytes + payloads_at;
    payload_map const map{payloads, scratch.page_starts + job.first_page,
                          scratch.slots + job.first_tile, job.frame.layout.tiles,
                          frame.payload_bytes};
    u64 const packed_bytes = job.frame.layout.frame_bytes(map.bytes) - payloads_at;
    u32 const segment = work_index - job.first_segment;
    u64 const first = u64{segment} * segment_bytes;
    if (first >= packed_bytes) {  // skip the segments that only a longer frame would need
      if (threadIdx.x == 0) atomicMax(&scratch.counters->segments, job.end_segment);
      continue;
    }

    if (warp < 4) {
      u64 const end = first + warp % 2 * (segment_bytes - 1);
      u32 const tile = warp < 2 ? map.find(end) : map.find_slot(end);
      if (gpu_warp::lane() == 0) (warp < 2 ? sources : covered)[warp % 2] = tile;
    }
    __syncthreads();
    auto const offset_of = [&](u32 i) {
      return first + (threadIdx.x * tuning::pack_vecs_per_thread + i) * vec_bytes;
    };
    vec16 held[tuning::pack_vecs_per_thread];
    map.gather(offset_of(0), sources[0], sources[1], held);
    u64 partial_checksum = 0;
    GAPLESS_UNROLL
    for (u32 i = 0; i < tuning::pack_vecs_per_thread; ++i) {
      if (offset_of(i) < packed_bytes)
        partial_checksum += vec_checksum(held[i], payloads_at + offset_of(i));
    }
    partial_checksum = gpu_warp::sum([&](u32) { return partial_checksum; });
    if (gpu_warp::lane() == 0) atomic_add(&block_checksum, partial_checksum);
    __syncthreads();

    u64* const is_read = scratch.segments_read + job.first_segment;
    if (threadIdx.x == 0) device_word{is_read[segment]}.store(1, cuda::memory_order_release);
    if (warp == 1 && segment > 0) {
      u64 const end = min(ceil_div(map.start_of(covered[1] + 1), segment_bytes), segment);
      for (u64 other = map.start_of(covered[0]) / segment_bytes + gpu_warp::lane(); other < end;
           other += warp_lanes) {
        while (device_word{is_read[other]}.load(cuda::memory_order_acquire) == 0) __nanosleep(100);
      }
    }
    __syncthreads();
    GAPLESS_UNROLL
    for (u32 i = 0; i < tuning::pack_vecs_per_thread; ++i) {
      if (offset_of(i) < packed_bytes) store_vec(payloads + offset_of(i), held[i]);
    }

    if (warp != 0) continue;
    u64 packed = 0;
    if (gpu_warp::lane() == 0) {
      atomic_add(&frame.checksum, block_checksum);
      packed = device_word{frame.segments_packed}.fetch_add(1, cuda::memory_order_acq_rel) + 1;
    }
    __syncwarp();
    if (gpu_warp::broadcast_lane0(packed) == ceil_div(packed_bytes, segment_bytes)) {
      finalize_frame(job.frame, frame.first_words, payloads_at + packed_bytes,
                     device_word{frame.checksum}.load(cuda::memory_order_relaxed));
    }
  }
}

struct pack_kernels {
  explicit pack_kernels(int /*ordinal*/) { load_kernel(index_pages); }

  bool use_pdl = supports_pdl(pack_payloads);
  u32 blocks = resident_blocks(pack_payloads, tuning::pack_threads, 0);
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
  u64 const zeroed = zeroed_scratch_bytes(jobs.size(), scratch.pages, scratch.segments);
  check_cuda(cudaMemsetAsync(words, 0, zeroed, call.stream.get()), "clearing scratch");
  scratch.counters = static_cast<work_counters*>(words);
  scratch.frames = reinterpret_cast<frame_progress*>(scratch.counters + 1);
  scratch.page_states = reinterpret_cast<u64*>(scratch.frames + jobs.size());
  scratch.segments_read = scratch.page_states + scratch.pages;
  scratch.page_starts = scratch.segments_read + scratch.segments;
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
         {min(kernels.blocks, scratch_.segments), tuning::pack_threads, 0, kernels.use_pdl},
         call_.stream, jobs_, scratch_);
}

}  // namespace gapless::detail::common
