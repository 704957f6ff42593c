// Decoding one tile, by one warp, on either back end. tile.hpp shows the payload.
//
// Nothing in the frame is trusted. A payload is read only after it is found to lie in the frame,
// reads stay within its words, every loop is bounded by the payload or the tile, and only kept
// cells are written.
#pragma once

#include "codec/lossless_lorenzo/mask.hpp"

namespace gapless::detail::lossless_lorenzo {

struct decode_job : tiled_array {
  expected_frame frame;

  [[nodiscard]] static decode_job of(decode_request const& request) {
    return {tiled_array::of(request.desc, request.out), request.frame};
  }
};

/// Decodes the residuals of the runs from `first`. Returns false if they are damaged.
template <class Cell, class Warp>
GAPLESS_INLINE bool read_batch(Warp warp, cell_array<Cell> cells, u16 const* present, u32 first,
                               u32 key_bits, bit_source& source) {
  typename Warp::template lanes<coded_numbers<Cell, run_cells>> runs;
  u32 const held =
      warp.ballot([&](u32 lane) { return (runs[lane].present = present[first + lane]) != 0; });
  if (held == 0) return true;
  u32 const top = source.take(field::top_level);
  u32 const width = source.take(field::level_width);
  u32 const levels_at = source.skip(width * popcount(held));
  bool const is_below_zero = warp.ballot([&](u32 lane) {
    u32 const below =
        source.peek(levels_at + width * popcount(held & low_bits(lane))) & low_bits(width);
    runs[lane].level = runs[lane].present != 0 ? top - below : 0;
    return runs[lane].level > top;
  }) != 0;
  if (is_below_zero || !read_codes(warp, runs, key_bits, source)) return false;
  warp.each([&](u32 lane) {
    GAPLESS_UNROLL
    for (u32 i = 0; i < run_cells; ++i)
      cells.set(cells.place_of((first + lane) * run_cells) + i,
                static_cast<Cell>(unzigzag(runs[lane].at[i])));
  });
  return true;
}

/// Stores each kept cell. value_of(cell, i) is the value of the cell that is i further in its run.
template <class Bits, class Warp, class Value>
GAPLESS_INLINE void write_values(Warp warp, tile_view const& view, Value const& value_of) {
  if (!moves_in_quads<Bits>(view))
    return write_one_by_one(warp, fixed_width<Bits>{}, view,
                            [&](u32 cell) { return value_of(cell, 0); });
  quad_addresses<Bits> const address{view};
  warp.template pipeline<4>(
      tile_quads,
      [&](slot at) {
        u32 const cell = 4 * at.index();
        return four<Bits>{
            {value_of(cell, 0), value_of(cell, 1), value_of(cell, 2), value_of(cell, 3)}};
      },
      [&](slot at, four<Bits> const& values) { store(address(at), values); });
}

/// `payload` is in the workspace, and ends within its last 16 bytes.
template <class Cell, class Warp>
GAPLESS_INLINE bool decode_coded_tile(Warp warp, workspace<Cell>& work, tiled_array const& array,
                                      tile_view const& view, u8 const* payload, u32 bytes) {
  bit_source source{payload, bytes};
  auto const kind = static_cast<tile_kind>(source.take(field::kind));
  auto const masked_value =
      static_cast<Cell>(kind != tile_kind::plain ? source.take_value(array.width) : 0);
  if (kind > tile_kind::constant || source.has_overrun()) return false;
  if (kind == tile_kind::constant) {
    with_value_type<Cell>(array.width, [&]<class Bits>(Bits) {
      write_constant(warp, view, static_cast<Bits>(masked_value));
    });
    return true;
  }

  tile_box const box = view.box;
  prediction_grid const grid{box};
  read_present(warp, work.present, box, kind == tile_kind::masked, source);
  u32 const shift = source.take(field::shift);
  u32 const axes = source.take(field::axes);
  auto const base = static_cast<Cell>(source.take_value(array.width));
  if (shift >= 8 * array.width || axes >> grid.axes != 0 || source.has_overrun()) return false;

  keying<Cell> const keys{array, shift};
  cell_array<Cell> const cells{work.bytes};
  GAPLESS_NO_UNROLL
  for (u32 first = 0; first < end_of_runs(box); first += warp_lanes) {
    if (!read_batch(warp, cells, work.present, first, keys.bits(), source)) return false;
    // Only a payload that is longer than the format allows can have been overwritten.
    u32 const unread = ceil_div(source.end() - source.position(), 8);
    if (unread > (tile_batches - 1 - first / warp_lanes) * cells.batch_bytes + 1) return false;
  }
  bool const is_masked = kind == tile_kind::masked;
  predict<false>(warp, cells, work.present, box.is_full() && !is_masked, grid, axes);
  with_value_type<Cell>(array.width, [&]<class Bits>(Bits) {
    write_values<Bits>(warp, view, [&](u32 cell, u32 next) {
      Cell const value = keys.value_of(cells.get(cells.place_of(cell) + next) + base);
      bool const is_absent =
          is_masked && (work.present[cell / run_cells] >> (cell % run_cells + next) & 1) == 0;
      return static_cast<Bits>(is_absent ? masked_value : value);
    });
  });
  return true;
}

/// Decodes what `view` keeps of tile `tile`. `frame_bytes` is from the checked header.
template <class Cell, class Warp>
GAPLESS_INLINE errc decode_tile(Warp warp, workspace<Cell>& work, decode_job const& job,
                                u64 frame_bytes, u32 tile, tile_view const& view) {
  u32 const raw_bytes = view.box.count() * job.width;
  payload_place const place = find_payload(warp, job.frame.bytes, job.layout, tile);
  if (!place.is_valid(job.layout, frame_bytes, raw_bytes)) return errc::corrupt;
  if (place.bytes == 0) {
    with_value_type<Cell>(job.width, [&](auto zero) { write_constant(warp, view, zero); });
    return errc::ok;
  }

  // The frame's length is a multiple of 16, so the vectors around a payload lie within it.
  u32 const skew = place.offset % vec_bytes;
  u32 const staged_bytes = round_up(skew + place.bytes, vec_bytes);
  u8* const staged = work.bytes + sizeof work.bytes - staged_bytes;
  warp.cp_async(staged, job.frame.bytes + job.layout.payloads_at() + place.offset - skew,
                staged_bytes);
  warp.cp_async_wait();
  bool is_valid = true;
  if (place.bytes == raw_bytes) {
    with_value_type<Cell>(job.width, [&]<class Bits>(Bits) {
      write_raw<Bits>(warp, view, bit_source{staged + skew, place.bytes});
    });
  } else {
    is_valid = decode_coded_tile(warp, work, job, view, staged + skew, place.bytes);
  }
  warp.barrier();  // no lane may stage the next tile while another reads this one
  return is_valid ? errc::ok : errc::corrupt;
}

}  // namespace gapless::detail::lossless_lorenzo
