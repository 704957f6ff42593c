// The registry entry of `difference`, and its CPU driver.

#include <atomic>

#include "codec/common/batches.hpp"
#include "codec/common/cpu_pages.hpp"
#include "codec/common/pack_scratch.hpp"
#include "codec/difference/decode_tile.hpp"
#include "codec/difference/encode_tile.hpp"
#include "core/cpu_floats.hpp"
#include "core/fail.hpp"

namespace gapless::detail {

namespace difference {

extern codec_driver const gpu_driver;

/// A complex number is two elements.
compared_arrays compared_arrays::of(descriptor const& desc, u8* values, u8 const* reference) {
  auto const width =
      static_cast<u32>(size_of(desc.dtype) / (name_of(desc.dtype).starts_with("complex") ? 2 : 1));
  u64 const bytes = array_bytes(desc);
  u64 const tiles = ceil_div(bytes, tile_elements * width);
  if (tiles >= max_tiles) {
    fail(errc::invalid_argument, "shape ", to_string(desc.shape),
         " has too many tiles for one frame; compress it in parts");
  }
  return {{header_bytes_of(desc), static_cast<u32>(tiles), bytes}, width, values, reference};
}

namespace {

codec_sizes frame_sizes(descriptor const& desc) {
  codec_sizes sizes = paged_sizes(compared_arrays::of(desc, nullptr, nullptr).layout);
  sizes.decoder_scratch_bytes = sizeof(u64);
  return sizes;
}

u64 checksum_of_reference(compared_arrays const& arrays, bool copies, unsigned threads) {
  std::atomic<u64> checksum{0};
  decode_tiles_on_cpu({0, arrays.layout.tiles}, threads, [&](u32 tile) {
    checksum += read_reference(serial_warp{}, arrays, tile, copies);
    return errc::ok;
  });
  return checksum;
}

void encode_batch_on_cpu(std::span<encode_request const> requests, codec_call const& call) {
  run_each(requests, call.threads, [](encode_request const& request, unsigned threads) {
    auto const arrays = compared_arrays::of(request.desc, request.input.data, request.reference);
    std::atomic<u64> checksum{0};
    write_paged_frame(
        paged_frame::of(request, arrays.layout), tile_elements * arrays.width, threads,
        [&](u32 tile, u8* room) {
          encode_workspace work;
          encoded_tile const coded = with_fastest_instructions(
              [&] { return encode_tile(serial_warp{}, work, arrays, tile, room); });
          checksum += coded.checksum;
          return coded.bytes;
        },
        [&] { return preface{{checksum, 0}, {}}; });
  });
}

void decode_batch_on_cpu(std::span<decode_request const> requests, codec_call const& call) {
  // As on a GPU, one item's wrong reference does not stop the others halfway.
  std::atomic<bool> has_wrong_reference{false};
  run_each(requests, call.threads, [&](decode_request const& request, unsigned threads) {
    decode_job const job = decode_job::of(request);
    parsed_header const header = check_header(serial_warp{}, job.frame);
    raise_frame_fault(header.fault);
    if (checksum_of_reference(job, job.copies(), threads) != job.stored_checksum()) {
      has_wrong_reference = true;
    } else if (job.values != nullptr) {
      decode_tiles_on_cpu({0, job.layout.tiles}, threads, [&](u32 tile) {
        return with_fastest_instructions(
            [&] { return decode_tile(serial_warp{}, job, header.frame_bytes, tile); });
      });
    }
  });
  if (has_wrong_reference) raise_frame_fault(errc::reference_mismatch);
}

constexpr codec_driver cpu_driver{.encode = encode_batch_on_cpu, .decode = decode_batch_on_cpu};

}  // namespace
}  // namespace difference

extern constinit codec_entry const difference_entry{
    .id = codec::difference,
    .name = "difference",
    .can =
        {.alignment = vec_bytes,
         .staging_reason =
             "the difference codec takes a region, or a strided or unaligned array, through a copy",
         .takes_reference = true},
    .sizes_of = difference::frame_sizes,
    .cpu = &difference::cpu_driver,
    .gpu = GAPLESS_IF_CUDA(&difference::gpu_driver),
};

}  // namespace gapless::detail
