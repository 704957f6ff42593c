// One warp decodes one tile, on either back end. It copies the payload into its workspace, and then
// decodes one row at a time into a `row_sink`.
//
// Nothing in the frame is trusted. A payload is read only after its index entry is known to lie
// within the frame, the tile's size bounds every loop, and rows are written only within the tile.
#pragma once

#include "codec/lossless/huffman.hpp"
#include "codec/lossless/jobs.hpp"
#include "codec/lossless/packing.hpp"
#include "codec/lossless/patched.hpp"

namespace gapless::detail::lossless {

/// A payload without its mask, and the number of vectors that it codes.
struct coded_values {
  u8 const* data;
  u32 bytes;
  u32 vecs;
};

template <class Warp>
GAPLESS_INLINE bool decode_stored_tile(Warp warp, decode_workspace& work, coded_values coded,
                                       bool is_constant, row_sink<Warp>& sink) {
  if (is_constant ? coded.bytes > vec_bytes : coded.bytes != coded.vecs * vec_bytes) {
    return false;
  }
  warp.cp_async(work.payload(), coded.data, coded.bytes);
  warp.cp_async_wait();
  typename Warp::template lanes<vec16> values{};
  for (u32 row = 0; row * warp_lanes < coded.vecs; ++row) {
    warp.each_nosync([&](u32 lane) {
      u32 const at = is_constant ? 0 : row * row_bytes + lane * vec_bytes;
      if (at < coded.bytes) values[lane] = load<vec16>(work.payload() + at);
    });
    sink.put(row, values);
  }
  return true;
}

template <class Warp>
GAPLESS_INLINE bool decode_huffman_tile(Warp warp, decode_workspace& work, coded_values coded,
                                        u32 rows, decode_table const& table, row_sink<Warp>& sink) {
  typename Warp::template lanes<u32> length;
  return table.symbol_width != 0 &&
         stage_huffman(warp, work, coded.data, coded.bytes, rows, coded.vecs, table.symbol_width,
                       length) &&
         with_width(table.symbol_width, [&](auto width) {
           return decode_huffman<width>(warp, work, coded.vecs, length, table, sink);
         });
}

template <class Warp>
GAPLESS_INLINE bool decode_packed_tile(Warp warp, decode_workspace& work, coded_values coded,
                                       index_entry const& entry, row_sink<Warp>& sink) {
  packing params{entry.mode, entry.width, entry.count, 0, 0};
  if (params.bits > 8 * params.width ||
      coded.bytes != params.front_bytes() + params.column_bytes(coded.vecs)) {
    return false;
  }
  warp.cp_async(work.payload(), coded.data, coded.bytes);
  warp.cp_async_wait();
  if (params.front_bytes() != 0) {
    params.base = load<u64>(work.payload());
    params.start = load<u64>(work.payload() + 8);
  }
  with_packing(params.width, params.mode == tile_mode::delta, [&](auto width, auto delta) {
    decode_packed<width, delta>(warp, work.payload() + params.front_bytes(), coded.vecs, params,
                                sink);
  });
  return true;
}

/// Whether an entry's payload lies among the payloads of a frame of `frame_bytes`.
constexpr bool lies_within(index_entry const& entry, decode_job const& job, u64 frame_bytes) {
  return entry.offset >= job.frame.least_bytes && entry.bytes <= tile_bytes &&
         entry.offset + entry.bytes <= frame_bytes;
}

/// Decodes the part of tile `tile` that `kept` selects. `entry` is the tile's index entry.
template <class Warp>
GAPLESS_INLINE errc decode_tile(Warp warp, decode_workspace& work, decode_job const& job,
                                u64 frame_bytes, selection const& kept, decode_table const& table,
                                u64 tile, index_entry const& entry) {
  u32 const bytes = frame_layout{job.frame.header_bytes, job.array_bytes}.bytes_in(tile);
  u64 const first = tile * tile_bytes;
  tile_target target{job.out + first, nullptr, first, bytes, entry.sparse_width};
  if (kept.axis_count != 0) {
    u64 const out_at = kept_before(kept, first);
    u64 const count = kept_before(kept, first + bytes) - out_at;
    if (count == 0) return errc::ok;
    target.out = job.out + (count == bytes ? out_at : 0);
    target.kept = count == bytes ? nullptr : &kept;
  }
  if (!lies_within(entry, job, frame_bytes)) return errc::corrupt;
  if (entry.mode > tile_mode::patched) return errc::unsupported_format;

  coded_values coded{job.frame.bytes + entry.offset, entry.bytes, ceil_div(bytes, vec_bytes)};
  if (entry.sparse_width > 1) {
    mask_size const mask = read_mask(warp, work, coded.data, coded.bytes,
                                     mask_words_for(coded.vecs, entry.sparse_width));
    if (mask.present == 0) return errc::corrupt;
    coded = {coded.data + mask.bytes, coded.bytes - mask.bytes,
             ceil_div(mask.present * entry.sparse_width, vec_bytes)};
  }

  if (entry.mode == tile_mode::patched) [[unlikely]] {
    value_map const map = table.map;
    frame_map const shared{map, job.frame.bytes + job.frame.least_bytes};
    bool const is_valid =
        map.is_valid() && entry.width == map.width &&
        job.frame.least_bytes + map.dictionary_bytes() <= frame_bytes &&
        (map.width == 8 ? decode_patched<8, Warp>(work, target, shared, coded.data, coded.bytes,
                                                  coded.vecs, entry.count)
                        : decode_patched<4, Warp>(work, target, shared, coded.data, coded.bytes,
                                                  coded.vecs, entry.count));
    warp.barrier();
    return is_valid ? errc::ok : errc::corrupt;
  }

  row_sink<Warp> sink{work, target};
  bool is_valid = false;
  if (entry.mode == tile_mode::raw || entry.mode == tile_mode::constant) {
    is_valid = decode_stored_tile(warp, work, coded, entry.mode == tile_mode::constant, sink);
  } else if (entry.mode == tile_mode::huffman) {
    is_valid = decode_huffman_tile(warp, work, coded, entry.count, table, sink);
  } else {
    is_valid = decode_packed_tile(warp, work, coded, entry, sink);
  }
  warp.barrier();  // no lane may stage the next tile while another reads this one
  return is_valid ? errc::ok : errc::corrupt;
}

/// The tiles that hold selected bytes all lie in [first, end).
struct tile_range {
  u64 first;
  u64 end;
};

constexpr tile_range tiles_to_decode(decode_job const& job, selection const& kept) {
  if (kept.axis_count == 0) return {0, ceil_div(job.array_bytes, tile_bytes)};
  u64 first = 0;
  u64 last = kept.axes[kept.axis_count - 1].stride_bytes - 1;
  for (u32 i = 0; i < kept.axis_count; ++i) {
    selection::axis const& axis = kept.axes[i];
    if (axis.count == 0) return {0, 0};
    first += axis.start * axis.stride_bytes;
    last += (axis.start + (axis.count - 1) * axis.step) * axis.stride_bytes;
  }
  return {first / tile_bytes, last / tile_bytes + 1};
}

}  // namespace gapless::detail::lossless
