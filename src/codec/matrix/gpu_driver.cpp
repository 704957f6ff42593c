// Each array of a batch takes its own launch.

#include <tuple>

#include "codec/matrix/gpu.hpp"
#include "core/per_gpu.hpp"

namespace gapless::detail::matrix {

namespace {

void load_on_gpu(int ordinal) {
  std::ignore = per_gpu<gpu_encoder>::of(ordinal);
  std::ignore = per_gpu<gpu_decoder>::of(ordinal);
  std::ignore = per_gpu<gpu_multiplier>::of(ordinal);
}

void encode_on_gpu(std::span<encode_request const> requests, codec_call const& call) {
  for (encode_request const& request : requests)
    gpu_encoder::enqueue(encode_job::of(request), call);
}

void decode_on_gpu(std::span<decode_request const> requests, codec_call const& call) {
  for (decode_request const& request : requests)
    per_gpu<gpu_decoder>::of(call.ordinal).enqueue(decode_job::of(request), call);
}

void gather_on_gpu(gather_request const& request, codec_call const& call) {
  per_gpu<gpu_decoder>::of(call.ordinal).enqueue(decode_job::of(request), call);
}

void multiply_on_gpu(product_request const& request, codec_call const& call) {
  per_gpu<gpu_multiplier>::of(call.ordinal).enqueue(request, call);
}

char const* why_not_multiply_on_gpu(product_operands const& product, bool has_experts,
                                    int ordinal) {
  return per_gpu<gpu_multiplier>::of(ordinal).why_not(product, has_experts);
}

}  // namespace

constinit codec_driver const gpu_driver{.load = load_on_gpu,
                                        .encode = encode_on_gpu,
                                        .decode = decode_on_gpu,
                                        .gather = gather_on_gpu,
                                        .multiply = multiply_on_gpu,
                                        .why_not_multiply = why_not_multiply_on_gpu};

}  // namespace gapless::detail::matrix
