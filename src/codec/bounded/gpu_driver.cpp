#include <algorithm>
#include <tuple>

#include "codec/bounded/gpu.hpp"
#include "codec/common/batches.hpp"
#include "core/per_gpu.hpp"

namespace gapless::detail::bounded {

namespace {

void load_on_gpu(int ordinal) {
  std::ignore = per_gpu<gpu_encoder>::of(ordinal);
  std::ignore = per_gpu<gpu_decoder>::of(ordinal);
}

void encode_on_gpu(std::span<encode_request const> requests, codec_call const& call) {
  auto jobs = jobs_for(requests, encode_job::of);
  std::span<encode_job const> const in_double =
      std::ranges::partition(jobs, &encode_job::works_in_float);
  std::span<encode_job const> const in_float{jobs.data(), jobs.size() - in_double.size()};
  for (auto const alike : {in_float, in_double}) {
    if (!alike.empty()) per_gpu<gpu_encoder>::of(call.ordinal).enqueue(alike, call);
  }
}

void decode_on_gpu(std::span<decode_request const> requests, codec_call const& call) {
  per_gpu<gpu_decoder>::of(call.ordinal)
      .enqueue(jobs_for(requests, decode_job::of), cells_of(requests.front()), call.faults,
               call.memory, call.stream);
}

}  // namespace

constinit codec_driver const gpu_driver{.load = load_on_gpu,
                                        .encode = encode_on_gpu,
                                        .decode = decode_on_gpu,
                                        .find_range = find_range_on_gpu};

}  // namespace gapless::detail::bounded
