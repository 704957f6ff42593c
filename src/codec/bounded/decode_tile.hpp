// Decoding one tile, by one warp, on either back end. encode_tile.hpp shows the payload.
//
// The warp decodes the tANS streams into its workspace, undoes the Lorenzo prediction or the DCT in
// place, and dequantises as it stores. Outliers then overwrite their cells in the output.
//
// Nothing in the frame is trusted. A payload is read only after it is found to lie in the frame,
// reads stay within its words, every loop is bounded by the tile, and only kept cells are written.
#pragma once

#include "codec/bounded/jobs.hpp"
#include "codec/bounded/lorenzo.hpp"
#include "codec/common/dct.hpp"
#include "codec/common/scaling.hpp"
#include "codec/common/special_values.hpp"
#include "codec/common/tans.hpp"
#include "codec/common/tile_io.hpp"
#include "codec/common/uncoded_tiles.hpp"

namespace gapless::detail::bounded {

struct decode_tables {
  table_set<decode_table> const& coders;
  short_cosines const& cosines;
};

/// What a frame says of itself, once that has been checked.
struct opened_frame {
  errc fault;
  u64 frame_bytes;
  double step;
};

template <class Warp>
GAPLESS_INLINE opened_frame open_frame(Warp warp, decode_job const& job) {
  parsed_header const header = check_header(warp, job.frame);
  auto const step = bit_cast<double>(load_u64(job.frame.bytes + step_at(job.layout)));
  bool const is_valid = step >= 0 && step <= largest_step(job.type);
  return {header.fault == errc::ok && !is_valid ? errc::corrupt : header.fault, header.frame_bytes,
          step};
}

/// Writes the workspace out as values. `lows_at` is where the low bits are in `source`.
template <class Format, class Warp>
GAPLESS_INLINE void write_values(Warp warp, workspace const& work, tile_view const& view,
                                 tile_scaling const& scaling, dequantiser<Format> const& dequantise,
                                 bit_source const& source, u32 lows_at) {
  using real = typename Format::real;
  using bits = typename Format::bits;
  if (!scaling.has_fill_mask && scaling.low_bits == 0 && moves_in_quads<bits>(view)) {
    quad_addresses<bits> const address{view};
    return warp.template pipeline<4>(
        tile_quads, [&](slot at) { return work.at_offset(quad_offset(at)); },
        [&](slot at, quad const& cells) {
          store(address(at), four<bits>{{dequantise(cells[0]), dequantise(cells[1]),
                                         dequantise(cells[2]), dequantise(cells[3])}});
        });
  }
  write_one_by_one<bits>(warp, view, [&](u32 cell) {
    if (scaling.has_fill_mask && work.mask.test(cell))
      return static_cast<bits>(scaling.masked_value);
    if (scaling.low_bits == 0) return dequantise(work.cell(cell));
    u32 const low = source.peek(lows_at + view.box.ordinal(cell) * scaling.low_bits);
    return dequantise(fma<real>(work.cell(cell), static_cast<real>(1U << scaling.low_bits),
                                static_cast<real>(low & low_bits(scaling.low_bits))));
  });
}

/// Reads the integers and undoes the transform or the prediction. Sets `steps` to the unit that the
/// workspace then counts in.
template <class Warp>
GAPLESS_INLINE bool read_field(Warp warp, workspace& work, integer_context const& tile,
                               decode_tables const& tables, bit_source& source, float& steps) {
  u32 const order_or_step_index =
      source.take(tile.is_cosine ? field::step_index : field::lorenzo_order);
  auto const dc_value = static_cast<float>(unzigzag(source.take_golomb(field::dc_order)));
  u32 active = 0;
  if (!read_integers(warp, work, tile, tables.coders, source, active)) return false;
  warp.for_each(1, [&](u32) { work.set_cell(0, dc_value); });
  if (!tile.is_cosine) {
    if (order_or_step_index > highest_order(tile.box.dimensions)) return false;
    predict<false>(warp, work, tile.box, order_or_step_index);
    return true;
  }

  transform<false>(warp, work, tile.box, tables.cosines,
                   planes_in_use(warp, work, tile.box, active));
  steps = step_multiplier(order_or_step_index);
  float const correction = correction_magnitude(order_or_step_index);
  return read_list(warp, source, 1, [&](u32 cell, u32 at) {
    work.set_cell(cell, work.cell(cell) + (source.peek(at) % 2 != 0 ? -correction : correction));
  });
}

/// Decodes what `view` keeps of tile `tile`.
template <class Warp>
GAPLESS_INLINE errc decode_tile(Warp warp, workspace& work, decode_job const& job,
                                opened_frame const& frame, u32 tile, tile_view const& view,
                                decode_tables const& tables) {
  dtype const type = job.type;
  u32 const width = width_of(type);
  u32 const raw_bytes = view.box.count() * width;
  payload_place const place = find_payload(warp, job.frame.bytes, job.layout, tile);
  if (!place.is_valid(job.layout, frame.frame_bytes, raw_bytes)) return errc::corrupt;
  if (place.bytes == 0) {
    write_zeros(warp, width, view);
    return errc::ok;
  }
  u8 const* const payload = job.frame.bytes + job.layout.payloads_at() + place.offset;
  warp.prefetch_l1(payload, place.bytes);
  bit_source source{payload, place.bytes};
  if (place.bytes == raw_bytes) {
    write_raw(warp, width, view, source);
    return errc::ok;
  }

  integer_context const integers{view.box, source.take(1) != 0};
  tile_scaling const scaling = tile_scaling::read(source, width);
  u32 const lows_at = source.skip(view.box.count() * scaling.low_bits);
  float steps = 1;
  bool const is_valid =
      (!scaling.has_fill_mask || read_fill_mask(warp, work.mask, source)) &&
      read_field(warp, work, integers, tables, source, steps) &&
      with_float_format(type,
                        [&]<class Format>(Format) {
                          dequantiser<Format> const dequantise{frame.step, scaling, steps};
                          if (!is_finite(dequantise.origin)) return false;
                          write_values(warp, work, view, scaling, dequantise, source, lows_at);
                          return true;
                        }) &&
      read_outliers(warp, width, view, source);
  warp.barrier();  // no lane may start the next tile while another reads this one
  return is_valid ? errc::ok : errc::corrupt;
}

}  // namespace gapless::detail::bounded
