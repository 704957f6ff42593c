// The registry entry of `lorenzo` with no bound, and its CPU driver.

#include "codec/common/batches.hpp"
#include "codec/common/cpu_pages.hpp"
#include "codec/common/jobs.hpp"
#include "codec/common/join.hpp"
#include "codec/common/pack_scratch.hpp"
#include "codec/lossless_lorenzo/decode_tile.hpp"
#include "codec/lossless_lorenzo/encode_tile.hpp"
#include "core/cpu_floats.hpp"
#include "core/fail.hpp"

namespace gapless::detail {

namespace lossless_lorenzo {

extern codec_driver const gpu_driver;

tiled_array tiled_array::of(descriptor const& desc, strided_array const& values) {
  bool const is_float = name_of(desc.dtype).find("float") != std::string_view::npos;
  return {grid_for(desc.shape), values, paged_layout::of(desc),
          static_cast<u32>(size_of(desc.dtype)), is_float && desc.dtype != dtype::float8_e8m0fnu};
}

namespace {

void require_reals(options const& /*opts*/, dtype type) {
  if (!name_of(type).starts_with("complex")) return;
  fail(errc::invalid_argument, "the lorenzo codec takes real numbers, not ", name_of(type),
       "; view the array as real numbers, with an axis of 2");
}

constexpr option_format no_bound{.check = require_reals, .write = [](options const&) {
                                   return stored_options{no_bound_flag, 0, 0, {}};
                                 }};

codec_sizes frame_sizes(descriptor const& desc) { return paged_sizes(paged_layout::of(desc)); }

template <class Cell>
u32 encode_on_cpu(tiled_array const& array, u32 tile, u8* room) {
  workspace<Cell> work;
  return with_fastest_instructions([&] {
    return encode_tile(serial_warp{}, work, array,
                       view_tile(serial_warp{}, array.grid, array.values, tile), room);
  });
}

template <class Cell>
errc decode_on_cpu(decode_job const& job, u64 frame_bytes, u32 tile, tile_view const& view) {
  workspace<Cell> work{};  // cells that are not present are read, though never used
  return with_fastest_instructions(
      [&] { return decode_tile(serial_warp{}, work, job, frame_bytes, tile, view); });
}

void encode_batch_on_cpu(std::span<encode_request const> requests, codec_call const& call) {
  run_each(requests, call.threads, [](encode_request const& request, unsigned threads) {
    tiled_array const array = tiled_array::of(request.desc, request.input);
    write_paged_frame(
        paged_frame::of(request, array.layout), tile_cells * array.width, threads,
        [&](u32 tile, u8* room) {
          return (array.width == 8 ? encode_on_cpu<u64> : encode_on_cpu<u32>)(array, tile, room);
        },
        [] { return preface{}; });
  });
}

void decode_batch_on_cpu(std::span<decode_request const> requests, codec_call const& call) {
  run_each(requests, call.threads, [](decode_request const& request, unsigned threads) {
    decode_job const job = decode_job::of(request);
    tile_region const kept = cells_of(request);
    parsed_header const header = check_header(serial_warp{}, job.frame);
    raise_frame_fault(header.fault);
    decode_tiles_on_cpu(tiles_touched(job.grid, kept), threads, [&](u32 tile) {
      tile_view const view = view_tile(serial_warp{}, job.grid, job.values, tile, &kept);
      if (view.is_empty) return errc::ok;
      return (job.width == 8 ? decode_on_cpu<u64> : decode_on_cpu<u32>)(job, header.frame_bytes,
                                                                        tile, view);
    });
  });
}

constexpr codec_driver cpu_driver{.encode = encode_batch_on_cpu, .decode = decode_batch_on_cpu};

}  // namespace
}  // namespace lossless_lorenzo

extern constinit codec_entry const lossless_lorenzo_entry{
    .id = codec::lorenzo,
    .name = "lorenzo",
    .options = lossless_lorenzo::no_bound,
    .can = {.takes_strides = true, .selects_regions = true},
    .sizes_of = lossless_lorenzo::frame_sizes,
    .cpu = &lossless_lorenzo::cpu_driver,
    .gpu = GAPLESS_IF_CUDA(&lossless_lorenzo::gpu_driver),
    .tiling_of = common::tile_edges,
    .can_join = common::shares_tiles,
    .join = common::join_frames,
};

}  // namespace gapless::detail
