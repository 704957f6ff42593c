// `lorenzo` with no bound on a GPU: two persistent kernels, in which each warp encodes or decodes
// one tile at a time in its own shared memory (common/tile_scheduler.cuh). The encoder leaves its
// payloads in slots, which common/gpu_pack.cu then packs.
//
// Values of 8 bytes need twice the shared memory, so they have kernels of their own, and a batch
// that mixes them with others takes both.

#include <tuple>
#include <vector>

#include "codec/common/gpu_pack.cuh"
#include "codec/common/tile_scheduler.cuh"
#include "codec/lossless_lorenzo/decode_tile.hpp"
#include "codec/lossless_lorenzo/encode_tile.hpp"
#include "core/per_gpu.hpp"
#include "frame/fault.cuh"

namespace gapless::detail::lossless_lorenzo {
namespace {

struct encode_job : tiled_array {
  u8* frame;
};

/// The whole block calls this.
template <class Cell>
GAPLESS_INLINE workspace<Cell>& start_block(u32& work_counter) {
  extern __shared__ vec16 dynamic_shared[];
  gpu_block::for_each(1, [&](u32) { work_counter = 0; });
  pdl_wait();
  return reinterpret_cast<workspace<Cell>*>(dynamic_shared)[gpu_warp::index()];
}

template <class Cell>
__global__ void __launch_bounds__(tuning::block_warps* warp_lanes, 1)
    encode_tiles(__grid_constant__ work_list<encode_job> const list, pack_scratch scratch) {
  __shared__ u32 work_counter;
  workspace<Cell>& work = start_block<Cell>(work_counter);
  pdl_trigger();
  for (u32 item = next_work_index(work_counter); item < list.items;
       item = next_work_index(work_counter)) {
    auto const& [job, first_item, _] = list.jobs[list.index_for(item)];
    u32 const tile = item - first_item;
    tile_view const view = view_tile(gpu_warp{}, job.grid, job.values, tile);
    tile_slot const slot{job.frame, job.layout, tile, view.values_before * job.width};
    slot.record(scratch, item, encode_tile(gpu_warp{}, work, job, view, slot.room()));
  }
}

template <class Cell>
__global__ void __launch_bounds__(tuning::block_warps* warp_lanes, 1)
    decode_tiles(__grid_constant__ work_list<ranged_job<decode_job>> const list,
                 __grid_constant__ tile_region const kept, fault_sink faults) {
  __shared__ u32 work_counter;
  workspace<Cell>& work = start_block<Cell>(work_counter);
  for (u32 item = next_work_index(work_counter); item < list.items;) {
    auto const& [ranged, first_item, end_item] = list.jobs[list.index_for(item)];
    decode_job const& job = ranged.decode;
    parsed_header const header = check_header(gpu_warp{}, job.frame);
    errc fault = header.fault;
    for (; item < end_item; item = next_work_index(work_counter)) {
      u32 const tile = ranged.tiles.first + (item - first_item);
      if (fault != errc::ok || tile == ranged.tiles.end) continue;
      tile_view const view = view_tile(gpu_warp{}, job.grid, job.values, tile, &kept);
      if (!view.is_empty)
        fault = decode_tile(gpu_warp{}, work, job, header.frame_bytes, tile, view);
    }
    if (fault != errc::ok && gpu_warp::lane() == 0) report(faults, job.frame.owner, fault);
  }
}

/// Each takes the requests whose values suit its cells.
template <class Cell>
class kernels {
 public:
  explicit kernels(int ordinal)
      : encoding_{fit_tile_kernel<workspace<Cell>>(encode_tiles<Cell>, ordinal)},
        decoding_{fit_tile_kernel<workspace<Cell>>(decode_tiles<Cell>, ordinal)} {
    gpu_packing::load(ordinal);
  }

  void encode(std::span<encode_request const> requests, codec_call const& call) const {
    std::vector<encode_job> jobs;
    std::vector<paged_frame> frames;
    for (encode_request const& request : requests) {
      if (!takes(request.desc)) continue;
      jobs.push_back({tiled_array::of(request.desc, request.input), request.frame});
      frames.push_back(paged_frame::of(request, jobs.back().layout));
    }
    if (jobs.empty()) return;
    gpu_packing const packing{frames, call};
    auto const list = list_work<encode_job>(jobs, call.memory,
                                            [](encode_job const& job) { return job.grid.tiles; });
    launch(encode_tiles<Cell>, shape_for(encoding_, max(list.items, 1)), call.stream, list,
           packing.scratch());
    packing.finish();
  }

  void decode(std::span<decode_request const> requests, codec_call const& call) const {
    std::vector<decode_job> jobs;
    for (decode_request const& request : requests) {
      if (takes(request.desc)) jobs.push_back(decode_job::of(request));
    }
    if (jobs.empty()) return;
    tile_region const kept = cells_of(requests.front());
    auto const list = list_touched_tiles<decode_job>(
        jobs, call.memory, [&](decode_job const& job) { return tiles_touched(job.grid, kept); });
    launch(decode_tiles<Cell>, shape_for(decoding_, list.items), call.stream, list, kept,
           call.faults);
  }

 private:
  static bool takes(descriptor const& desc) {
    return (size_of(desc.dtype) == 8) == (sizeof(Cell) == 8);
  }

  tile_launch encoding_;
  tile_launch decoding_;
};

void load_on_gpu(int ordinal) {
  std::ignore = per_gpu<kernels<u32>>::of(ordinal);
  std::ignore = per_gpu<kernels<u64>>::of(ordinal);
}

void encode_on_gpu(std::span<encode_request const> requests, codec_call const& call) {
  per_gpu<kernels<u32>>::of(call.ordinal).encode(requests, call);
  per_gpu<kernels<u64>>::of(call.ordinal).encode(requests, call);
}

void decode_on_gpu(std::span<decode_request const> requests, codec_call const& call) {
  per_gpu<kernels<u32>>::of(call.ordinal).decode(requests, call);
  per_gpu<kernels<u64>>::of(call.ordinal).decode(requests, call);
}

}  // namespace

extern constinit codec_driver const gpu_driver{
    .load = load_on_gpu, .encode = encode_on_gpu, .decode = decode_on_gpu};

}  // namespace gapless::detail::lossless_lorenzo
