// The launches of the `lorenzo` and `cosine` encoder, and the kernel that chooses interleavings.

#include <algorithm>
#include <utility>
#include <vector>

#include "codec/bounded/choose_interleaving.hpp"
#include "codec/bounded/gpu.hpp"
#include "codec/bounded/gpu_encode.cuh"
#include "core/per_gpu.hpp"

namespace gapless::detail::bounded {
namespace {

/// One warp chooses each frame's interleaving.
__global__ void __launch_bounds__(warp_lanes)
    choose_interleavings(__grid_constant__ work_list<encode_job> const list, pack_scratch scratch) {
  pdl_wait();
  pdl_trigger();
  encode_job const& job = list.jobs[blockIdx.x].job;
  frame_progress& frame = scratch.frames[blockIdx.x];
  double const step = scale_for(job.kind, absolute_bound(job, frame)).step;
  interleaving const order = choose_interleaving(gpu_warp{}, job, step);
  if (threadIdx.x == 0) frame.order = order;
}

}  // namespace

gpu_encoder::gpu_encoder(int ordinal)
    : tables_{per_gpu<gpu_tables>::of(ordinal).get()},
      ranges_{per_gpu<gpu_range_finder>::of(ordinal)},
      float_shape_{fit_tile_kernel<encode_workspace>(encode_tiles<float>, ordinal)},
      double_shape_{fit_tile_kernel<encode_workspace>(encode_tiles_in_double(), ordinal)} {
  load_kernel(choose_interleavings);
  gpu_packing::load(ordinal);
}

void gpu_encoder::enqueue(std::span<encode_job const> jobs, codec_call const& call) const {
  bool const in_float = jobs.front().works_in_float();
  encode_kernel* const kernel = in_float ? encode_tiles<float> : encode_tiles_in_double();
  tile_launch const& shape = in_float ? float_shape_ : double_shape_;
  gpu_packing const packing{outputs_of(jobs), call};
  auto const list =
      list_work(jobs, call.memory, [](encode_job const& job) { return job.grid.tiles; });
  std::vector<range_job> range_jobs;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    if (jobs[i].finds_range()) range_jobs.push_back({jobs[i], &packing.scratch().frames[i].range});
  }
  ranges_.enqueue(std::move(range_jobs), call.memory, call.stream);
  if (std::ranges::any_of(jobs, &encode_job::may_interleave))
    launch(choose_interleavings, {list.jobs.count, warp_lanes, 0, shape.use_pdl}, call.stream, list,
           packing.scratch());
  launch(kernel, shape_for(shape, max(list.items, 1)), call.stream, list, packing.scratch(),
         tables_);
  packing.finish();
}

}  // namespace gapless::detail::bounded
