// The lossless codec on the CPU. It runs the kernels' own tile code with `avx512_warp`.
//
// Threads take groups of tiles in order. An encoding thread codes its group into a private buffer,
// gets the group's offset from `ordered_offsets` once all earlier groups have their sizes, and
// copies the buffer into the frame.

#include "codec/lossless/cpu.hpp"

#include <array>
#include <atomic>
#include <memory>

#include "codec/lossless/cpu_huffman.hpp"
#include "codec/lossless/decode_tile.hpp"
#include "codec/lossless/encode_patched.hpp"
#include "codec/lossless/gather.hpp"
#include "codec/lossless/map_planner.hpp"
#include "core/cpu_floats.hpp"
#include "core/fail.hpp"
#include "core/thread_pool.hpp"
#include "frame/ordered_offsets.hpp"
#include "frame/verify.hpp"

namespace gapless::detail::lossless {
namespace {

constexpr u32 group_tiles = 32;

/// What all tiles of a frame are coded with.
struct frame_coder {
  encode_table table;
  map_encoder mapping;
};

/// Out of line, so that the other modes are compiled as if it were not there.
[[gnu::noinline]] encoded_tile encode_with_map(encode_workspace& work, u8 const* input, u32 bytes,
                                               frame_coder const& coder, u64 tile) {
  return with_exact_floats([&] {
    return encode_mapped_tile(avx512_warp{}, work, input, bytes, coder.table, coder.mapping, tile);
  });
}

/// Encodes a tile and appends its payload at `into`.
[[gnu::flatten]] index_entry append_tile(encode_workspace& work, u8 const* input, u32 bytes,
                                         frame_coder const& coder, u64 index, u8* into) {
  fetch_tile(serial_warp{}, work, input, bytes);
  encoded_tile const tile = coder.mapping.map.width != 0
                                ? encode_with_map(work, input, bytes, coder, index)
                                : encode_tile(avx512_warp{}, work, input, bytes, coder.table);
  u32 at = 0;
  for (u32 const part : {tile.mask_bytes, tile.front_bytes, tile.column_bytes}) {
    std::memcpy(into + at, tile.find(work, at), part);
    at += part;
  }
  return tile.entry;
}

/// Returns the group's partial checksum. It must not throw, because later groups wait for this one
/// to take its offset.
u64 encode_group(encode_job const& job, frame_layout layout, frame_coder const& coder, u64 group,
                 ordered_offsets& offsets, u8* payloads) noexcept {
  u64 const first = group * group_tiles;
  u64 const count = min<u64>(group_tiles, layout.tiles() - first);
  encode_workspace work{};
  std::array<index_entry, group_tiles> entries;
  u64 bytes = 0;
  for (u64 i = 0; i < count; ++i) {
    u8 const* const input = job.input + (first + i) * tile_bytes;
    entries[i] =
        append_tile(work, input, layout.bytes_in(first + i), coder, first + i, payloads + bytes);
    entries[i].offset = bytes;
    bytes += entries[i].bytes;
  }

  u64 const offset = offsets.take(group, bytes);
  std::memcpy(job.frame + offset, payloads, bytes);
  for (u64 i = 0; i < count; ++i) {
    entries[i].set_offset(offset + entries[i].offset, layout);
    store(job.frame + layout.entry_at(first + i), entries[i].pack());
  }
  u64 const index_at = layout.entry_at(first);
  return range_checksum_on_cpu(payloads, bytes, offset) +
         range_checksum(job.frame + index_at, 8 * count, index_at);
}

[[gnu::flatten]] errc decode_group(decode_job const& job, u64 frame_bytes, selection const& kept,
                                   decode_table const& table, tile_range tiles) {
  frame_layout const layout{job.frame.header_bytes, job.array_bytes};
  decode_workspace work{};
  default_float_scope const defaults;
  for (u64 tile = tiles.first; tile < tiles.end; ++tile) {
    auto const entry = index_entry::unpack(load<u64>(job.frame.bytes + layout.entry_at(tile)));
    errc const fault = decode_tile(avx512_warp{}, work, job, frame_bytes, kept, table, tile, entry);
    if (fault != errc::ok) return fault;
  }
  return errc::ok;
}

/// Checks the header and builds the table. Returns the frame's length.
u64 open_frame(decode_job const& job, decode_table& table) {
  parsed_header const header = check_header(serial_warp{}, job.frame);
  raise_frame_fault(header.fault);
  canonical_code code{};
  code.read_book(serial_warp{}, job.frame.bytes, {job.frame.header_bytes, job.array_bytes});
  if (!code.build(serial_warp{}, table)) raise_frame_fault(errc::corrupt);
  return header.frame_bytes;
}

}  // namespace

void encode_on_cpu(encode_job const& job, unsigned threads) {
  frame_layout const layout{job.descriptor.header_bytes(), job.input_bytes};
  canonical_code code{};
  if (layout.has_code_book()) {
    auto const plan = std::make_unique<planner>();
    plan->take_sample(serial_warp{}, job.input, job.input_bytes, {});
    plan->plan(serial_warp{}, code.book);
  }
  u8* const dictionary = job.frame + layout.payloads_at();
  if (plans_a_map(job.input_bytes)) {
    auto const plan = std::make_unique_for_overwrite<map_planner>();
    code.book.map = with_exact_floats(
        [&] { return plan->plan(serial_warp{}, job.input, job.input_bytes, dictionary); });
  }
  value_map const map = code.book.map;
  frame_coder coder{{}, {map, {}}};
  code.build(serial_warp{}, coder.table);
  coder.mapping.index.build(serial_warp{}, dictionary, map.entries);

  std::atomic<u64> checksum{
      write_book_and_padding(serial_warp{}, code.book, job.frame, layout, false) +
      range_checksum(dictionary, map.dictionary_bytes(), layout.payloads_at())};
  u64 const groups = ceil_div(layout.tiles(), group_tiles);
  ordered_offsets offsets{groups, layout.payloads_at() + map.dictionary_bytes()};
  std::atomic<u64> next_group{0};
  parallel_for(min<u64>(groups, threads), threads, [&](std::size_t) {
    auto const payloads =
        std::make_unique_for_overwrite<u8[]>(min<u64>(group_tiles, layout.tiles()) * tile_bytes);
    for (u64 group = next_group++; group < groups; group = next_group++) {
      checksum += encode_group(job, layout, coder, group, offsets, payloads.get());
    }
  });

  write_header(serial_warp{}, job.frame, job.descriptor.words, layout.header_bytes, offsets.end(),
               checksum);
  if (job.length != nullptr) *job.length = offsets.end();
}

void decode_on_cpu(decode_job const& job, selection const& kept, unsigned threads) {
  decode_table table{};
  u64 const frame_bytes = open_frame(job, table);
  tile_range const tiles = tiles_to_decode(job, kept);
  parallel_for_ranges(tiles.end - tiles.first, group_tiles, threads, [&](u64 first, u64 end) {
    raise_frame_fault(
        decode_group(job, frame_bytes, kept, table, {tiles.first + first, tiles.first + end}));
  });
}

void gather_on_cpu(gather_request const& request, codec_call const& call) {
  gather_job const job = gather_job::of(request);
  decode_table table{};
  u64 const frame_bytes = open_frame(job.decode, table);
  parallel_for_ranges(job.work_items(), group_tiles, call.threads, [&](u64 first, u64 end) {
    decode_workspace work{};
    selection row{};
    default_float_scope const defaults;
    for (u64 item = first; item < end; ++item)
      raise_frame_fault(gather_item(avx512_warp{}, work, row, job, frame_bytes, table, item));
  });
}

}  // namespace gapless::detail::lossless
