// The `difference` codec on a GPU. Each kernel is persistent, and gives a warp one tile at a time.
//
//   encode_tiles     Compares the arrays, sums the reference's checksum, and leaves the payloads in
//                    slots, which common/gpu_pack.cu then packs.
//   decode_tiles     Runs twice. The first pass sums each reference's checksum. If a job has an
//                    output of its own, it also copies and decodes, while the tile is still in L2.
//                    The second pass compares the checksums, and only then decodes a job in place.
//
// Invariant: a wrong reference is never written to.

#include <tuple>
#include <vector>

#include "codec/common/batches.hpp"
#include "codec/common/gpu_pack.cuh"
#include "codec/common/tile_scheduler.cuh"
#include "codec/difference/decode_tile.hpp"
#include "codec/difference/encode_tile.hpp"
#include "core/per_gpu.hpp"
#include "frame/fault.cuh"
#include "simt/atomic_word.hpp"

namespace gapless::detail::difference {
namespace {

constexpr u32 block_warps = 4;
constexpr u32 block_threads = block_warps * warp_lanes;

struct encode_job : compared_arrays {
  u8* frame;
};

GAPLESS_INLINE u32 first_item_of_warp() { return blockIdx.x * block_warps + gpu_warp::index(); }
GAPLESS_INLINE u32 item_stride() { return gridDim.x * block_warps; }

__global__ void __launch_bounds__(block_threads, 6)
    encode_tiles(__grid_constant__ work_list<encode_job> const list, pack_scratch scratch) {
  __shared__ encode_workspace workspaces[block_warps];
  pdl_trigger();
  for (u32 item = first_item_of_warp(); item < list.items;) {
    u32 const index = list.index_for(item);
    auto const& [job, first_item, end_item] = list.jobs[index];
    u64 checksum = 0;
    for (; item < end_item; item += item_stride()) {
      u32 const tile = item - first_item;
      tile_slot const slot{job.frame, job.layout, tile, job.start_of(tile)};
      encoded_tile const coded =
          encode_tile(gpu_warp{}, workspaces[gpu_warp::index()], job, tile, slot.room());
      slot.record(scratch, item, coded.bytes);
      checksum += coded.checksum;
    }
    if (gpu_warp::lane() == 0)
      atomic_word::add(scratch.frames[index].first_words.words[0], checksum);
  }
}

/// A job with no tile still has one work item, so that its header is checked.
__global__ void __launch_bounds__(block_threads, 6)
    decode_tiles(__grid_constant__ work_list<decode_job> const list, u64* checksums,
                 bool is_first_pass, fault_sink faults) {
  for (u32 item = first_item_of_warp(); item < list.items;) {
    u32 const index = list.index_for(item);
    auto const& [job, first_item, end_item] = list.jobs[index];
    bool const decodes = is_first_pass ? job.copies() : job.is_in_place();
    parsed_header const header = check_header(gpu_warp{}, job.frame);
    errc fault = header.fault;
    if (fault == errc::ok && !is_first_pass && checksums[index] != job.stored_checksum())
      fault = errc::reference_mismatch;

    u64 checksum = 0;
    for (; item < end_item; item += item_stride()) {
      u32 const tile = item - first_item;
      if (tile == job.layout.tiles) continue;
      if (is_first_pass) checksum += read_reference(gpu_warp{}, job, tile, decodes);
      if (decodes && fault == errc::ok)
        fault = decode_tile(gpu_warp{}, job, header.frame_bytes, tile);
    }
    if (gpu_warp::lane() != 0) continue;
    if (is_first_pass) atomic_word::add(checksums[index], checksum);
    if (fault != errc::ok) report(faults, job.frame.owner, fault);
  }
}

class kernels {
 public:
  explicit kernels(int ordinal) { gpu_packing::load(ordinal); }

  void encode(std::span<encode_request const> requests, codec_call const& call) const {
    std::vector<encode_job> jobs;
    std::vector<paged_frame> frames;
    for (encode_request const& request : requests) {
      jobs.push_back({compared_arrays::of(request.desc, request.input.data, request.reference),
                      request.frame});
      frames.push_back(paged_frame::of(request, jobs.back().layout));
    }
    gpu_packing const packing{frames, call};
    auto const list = list_work<encode_job>(jobs, call.memory,
                                            [](encode_job const& job) { return job.layout.tiles; });
    launch(encode_tiles, grid(list.items, encoding_blocks_), call.stream, list, packing.scratch());
    packing.finish();
  }

  void decode(std::span<decode_request const> requests, codec_call const& call) const {
    auto const list =
        list_work<decode_job>(jobs_for(requests, decode_job::of), call.memory,
                              [](decode_job const& job) { return max(job.layout.tiles, 1); });
    std::size_t const bytes = requests.size() * sizeof(u64);
    auto* const checksums = static_cast<u64*>(call.memory.scratch(bytes));
    check_cuda(cudaMemsetAsync(checksums, 0, bytes, call.stream.get()), "clearing checksums");
    for (bool const is_first_pass : {true, false})
      launch(decode_tiles, grid(list.items, decoding_blocks_), call.stream, list, checksums,
             is_first_pass, call.faults);
  }

 private:
  static launch_shape grid(u32 items, u32 resident) {
    return {min(ceil_div(max(items, 1), block_warps), resident), block_threads};
  }

  u32 encoding_blocks_ = resident_blocks(encode_tiles, block_threads, 0);
  u32 decoding_blocks_ = resident_blocks(decode_tiles, block_threads, 0);
};

void load_on_gpu(int ordinal) { std::ignore = per_gpu<kernels>::of(ordinal); }

void encode_on_gpu(std::span<encode_request const> requests, codec_call const& call) {
  per_gpu<kernels>::of(call.ordinal).encode(requests, call);
}

void decode_on_gpu(std::span<decode_request const> requests, codec_call const& call) {
  per_gpu<kernels>::of(call.ordinal).decode(requests, call);
}

}  // namespace

extern constinit codec_driver const gpu_driver{
    .load = load_on_gpu, .encode = encode_on_gpu, .decode = decode_on_gpu};

}  // namespace gapless::detail::difference
