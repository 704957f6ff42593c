// The registry entries of `lorenzo` and `cosine`, and the CPU driver that they share.

#include "codec/bounded/cpu.hpp"
#include "codec/bounded/gpu.hpp"
#include "codec/common/batches.hpp"
#include "codec/common/join.hpp"
#include "codec/common/pack_scratch.hpp"
#include "codec/common/range.hpp"

namespace gapless::detail {

extern codec_entry const lossless_lorenzo_entry;

namespace bounded {
namespace {

codec_sizes frame_sizes(descriptor const& desc) {
  return paged_sizes(paged_layout::of(desc, latest_frame_version));
}

void encode_batch_on_cpu(std::span<encode_request const> requests, codec_call const& call) {
  run_each(requests, call.threads, [](encode_request const& request, unsigned threads) {
    encode_on_cpu(encode_job::of(request), threads);
  });
}

void decode_batch_on_cpu(std::span<decode_request const> requests, codec_call const& call) {
  run_each(requests, call.threads, [](decode_request const& request, unsigned threads) {
    decode_on_cpu(decode_job::of(request), cells_of(request), threads);
  });
}

constexpr codec_driver cpu_driver{
    .encode = encode_batch_on_cpu, .decode = decode_batch_on_cpu, .find_range = find_range_on_cpu};

constexpr codec_entry entry_named(codec id, char const* name,
                                  codec_entry const* without_bound = nullptr) noexcept {
  return {
      .id = id,
      .name = name,
      .options = bound_options,
      .can = {.takes_strides = true, .selects_regions = true},
      .sizes_of = frame_sizes,
      .cpu = &cpu_driver,
      .gpu = GAPLESS_IF_CUDA(&gpu_driver),
      .tiling_of = tile_edges,
      .can_join = shares_tiles,
      .join = join_frames,
      .without_bound = without_bound,
  };
}

}  // namespace
}  // namespace bounded

extern constinit codec_entry const lorenzo_entry =
    bounded::entry_named(codec::lorenzo, "lorenzo", &lossless_lorenzo_entry);
extern constinit codec_entry const cosine_entry = bounded::entry_named(codec::cosine, "cosine");

}  // namespace gapless::detail
