// The matrix codecs on the CPU. Threads take groups of tiles and run the kernels' own tile code on
// them.

#include <array>
#include <atomic>
#include <memory>
#include <utility>

#include "codec/common/batches.hpp"
#include "codec/matrix/decode_rows.hpp"
#include "codec/matrix/encode_tile.hpp"
#include "core/fail.hpp"
#include "frame/ordered_offsets.hpp"
#include "frame/verify.hpp"

namespace gapless::detail::matrix {

namespace {

constexpr u32 group_tiles = 64;
constexpr encode_table host_encode_table = make_encode_table();
constexpr decode_table host_decode_table = make_decode_table();

/// Codes a group into `payloads`, and copies it to the frame once the groups before it have their
/// sizes. Nothing in it throws, so a later group never waits in vain.
[[gnu::flatten]] void encode_group(encode_job const& job, u64 group, ordered_offsets& offsets,
                                   u8* payloads) noexcept {
  frame_layout const& layout = job.layout;
  u64 const first = group * group_tiles;
  u64 const count = min<u64>(group_tiles, layout.tiles() - first);
  encode_workspace work;
  std::array<index_entry, group_tiles> entries{};
  u64 bytes = 0;
  for (u64 i = 0; i < count; ++i) {
    plain_tile const input = input_tile(job.input, layout, first + i);
    entries[i] = layout.has_huffman
                     ? encode_tile<true>(serial_warp{}, work, input, host_encode_table)
                     : encode_tile<false>(serial_warp{}, work, input, host_encode_table);
    std::memcpy(payloads + bytes, work.payload, entries[i].bytes);
    entries[i].offset = std::exchange(bytes, bytes + entries[i].bytes);
  }

  u64 const offset = offsets.take(group, bytes);
  std::memcpy(job.frame + offset, payloads, bytes);
  for (u64 i = 0; i < count; ++i) {
    entries[i].offset += offset;
    store(job.frame + layout.entry_at(first + i), entries[i].pack());
  }
}

void encode_frame(encode_job const& job, unsigned threads) {
  frame_layout const& layout = job.layout;
  if (layout.tiles() % 2 != 0) store(job.frame + layout.entry_at(layout.tiles()), u64{0});
  constexpr u64 task_vecs = 4096;
  u64 const margin_vecs = (layout.payloads_at() - layout.margins_at()) / vec_bytes;
  parallel_for_ranges(margin_vecs, task_vecs, threads, [&](u64 first, u64 end) {
    for (u64 i = first; i < end; ++i)
      store(job.frame + layout.margins_at() + i * vec_bytes, margin_vec(job.input, layout, i));
  });

  u64 const groups = ceil_div(layout.tiles(), group_tiles);
  ordered_offsets offsets{groups, layout.payloads_at()};
  std::atomic<u64> next_group{0};
  parallel_for(min<u64>(groups, threads), threads, [&](std::size_t) {
    auto const payloads =
        std::make_unique_for_overwrite<u8[]>(group_tiles * sizeof(encode_workspace));
    for (u64 group = next_group++; group < groups; group = next_group++)
      encode_group(job, group, offsets, payloads.get());
  });

  write_header(serial_warp{}, job.frame, job.descriptor.words, layout.header_bytes, offsets.end(),
               checksum_on_cpu(job.frame, layout.header_bytes, offsets.end(), threads));
  if (job.length != nullptr) *job.length = offsets.end();
}

u64 checked_frame_bytes(expected_frame const& frame) {
  parsed_header const header = check_header(serial_warp{}, frame);
  raise_frame_fault(header.fault);
  return header.frame_bytes;
}

[[gnu::flatten]] void decode_items(decode_job const& job, u64 frame_bytes, u64 first, u64 end) {
  payload_slot slot{};
  for (u64 item = first; item < end; ++item) {
    raise_frame_fault(
        job.layout.has_huffman
            ? decode_item<true>(serial_warp{}, slot, host_decode_table, job, frame_bytes, item)
            : decode_item<false>(serial_warp{}, slot, host_decode_table, job, frame_bytes, item));
  }
}

void decode_runs(decode_job const& job, unsigned threads) {
  u64 const frame_bytes = checked_frame_bytes(job.frame);
  u64 const items = job.work_items();
  parallel_for_ranges(items, group_tiles, threads,
                      [&](u64 first, u64 end) { decode_items(job, frame_bytes, first, end); });
}

void encode_batch_on_cpu(std::span<encode_request const> requests, codec_call const& call) {
  common::run_each(requests, call.threads, [](encode_request const& request, unsigned threads) {
    encode_frame(encode_job::of(request), threads);
  });
}

void decode_batch_on_cpu(std::span<decode_request const> requests, codec_call const& call) {
  common::run_each(requests, call.threads, [](decode_request const& request, unsigned threads) {
    decode_runs(decode_job::of(request), threads);
  });
}

void gather_on_cpu(gather_request const& request, codec_call const& call) {
  decode_runs(decode_job::of(request), call.threads);
}

/// A thread decodes one strip at a time, and multiplies it while it is in the cache.
void multiply_on_cpu(product_request const& request, codec_call const& call) {
  frame_layout const layout = layout_of(request.desc);
  u64 const frame_bytes = checked_frame_bytes(request.frame);
  gather_indices const& experts = request.experts;
  parallel_for(max<u64>(experts.count, 1) * layout.strips(), call.threads, [&](u64 item) {
    u64 const token = item / layout.strips();
    u64 const first_row = item % layout.strips() * strip_rows;
    u64 const matrix = experts.count == 0 ? 0 : experts.at(token);
    if (matrix >= layout.matrices) raise_frame_fault(errc::invalid_argument);
    u64 const rows = min<u64>(strip_rows, layout.rows - first_row);
    auto const weights = std::make_unique_for_overwrite<u16[]>(rows * layout.columns);
    decode_job const job{
        layout, request.frame, weights.get(), 1, rows, 1, matrix * layout.rows + first_row, {}};
    decode_items(job, frame_bytes, 0, job.work_items());
    multiply_rows(experts.count == 0 ? request.product : request.product.part(token, 1),
                  weights.get(), first_row, rows);
  });
}

}  // namespace

constinit codec_driver const cpu_driver{.encode = encode_batch_on_cpu,
                                        .decode = decode_batch_on_cpu,
                                        .gather = gather_on_cpu,
                                        .multiply = multiply_on_cpu};

}  // namespace gapless::detail::matrix
