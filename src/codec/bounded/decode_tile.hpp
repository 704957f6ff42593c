// Decoding one tile, by one warp, on either back end. encode_tile.hpp shows the payload.
//
// The warp decodes the tANS streams into its workspace, undoes the Lorenzo prediction or the DCT in
// place, and dequantises as it stores. The exact values then overwrite their cells in the output.
//
// Nothing in the frame is trusted. A payload is read only after it is found to lie in the frame,
// reads stay within its words, every loop is bounded by the tile, and only kept cells are written.
#pragma once

#include "codec/bounded/jobs.hpp"
#include "codec/bounded/lorenzo.hpp"
#include "codec/bounded/tile_scaling.hpp"
#include "codec/common/dct.hpp"
#include "codec/common/tans.hpp"
#include "codec/common/tile_output.hpp"
#include "codec/common/uncoded_tiles.hpp"

namespace gapless::detail::bounded {

struct decode_tables {
  table_set<decode_table> const& coders;
  short_cosines const& cosines;
};

struct decode_workspace : workspace {
  cell_mask negatives;  ///< Under a pointwise bound.
};

/// What a frame says of itself, once that has been checked.
struct opened_frame {
  errc fault;
  u32 version;
  u64 frame_bytes;
  double step;
  value_limits limits{};
  interleaving order = interleaving::none;
  value_kind kind{};  ///< The job's, which a kernel would otherwise load again for each tile.
  bool has_fills = false;

  [[nodiscard]] constexpr paged_layout layout(decode_job const& job) const {
    paged_layout in_version = job.layout;
    in_version.version = version;
    return in_version;
  }

  template <class Format>
  [[nodiscard]] GAPLESS_INLINE limiter<Format> limiter_for(Format format,
                                                           decode_job const& job) const {
    return {format, limits, has_fills ? &job.fills : nullptr};
  }
};

template <class Warp>
GAPLESS_INLINE opened_frame open_frame(Warp warp, decode_job const& job) {
  parsed_header const header = check_header(warp, job.frame);
  step_word const word{load_u64(job.frame.bytes + step_at(job.layout))};
  opened_frame frame{header.fault, header.version, header.frame_bytes, bit_cast<double>(word.bits)};
  if (frame.fault != errc::ok) return frame;
  frame.kind = job.kind;
  bool const has_index = frame.frame_bytes >= frame.layout(job).frame_bytes(0);
  if (has_index && frame.version > 1) {
    frame.step = word.step();
    frame.order = word.order();
    frame.has_fills = !job.fills.is_empty();
    frame.limits = value_limits::at(job.frame.bytes + job.layout.limits_at());
  }
  bool const has_step = frame.step >= 0 && frame.step <= largest_step(job.kind);
  bool const has_order =
      static_cast<u32>(frame.order) <= (job.thin.indices > 1 ? job.grid.dimensions : 0);
  if (!has_index || !has_step || !has_order || !frame.limits.is_valid())
    frame.fault = errc::corrupt;
  return frame;
}

/// The way from the workspace's cells to a tile's values.
template <class Format>
struct value_decoder {
  using real = typename Format::real;
  using bits = typename Format::bits;

  Format format;
  decode_workspace const& work;
  tile_box const& box;
  tile_scaling const& scaling;
  dequantiser<real> dequantise;
  limiter<Format> limit;
  bit_source const& source;
  u32 lows_at;  ///< Where the low bits are in `source`.

  [[nodiscard]] GAPLESS_INLINE bits at(u32 cell, float correction = 0) const {
    if (scaling.has_mask && work.mask.test(cell)) return static_cast<bits>(scaling.masked_value);
    real count = work.cell(cell);
    if (scaling.low_bits != 0) {
      u32 const low = source.peek(lows_at + box.ordinal(cell) * scaling.low_bits);
      count = fma(count, static_cast<real>(1U << scaling.low_bits),
                  static_cast<real>(low & low_bits(scaling.low_bits)));
    }
    bool const is_negative = format.is_pointwise() && work.negatives.test(cell);
    return limit(format.value_at(dequantise(count + correction), is_negative ? -1 : 1));
  }
};

/// Writes the workspace out as values.
template <class Format, class Warp>
GAPLESS_INLINE void write_values(Warp warp, tile_view const& view,
                                 value_decoder<Format> const& values) {
  if constexpr (Format::is_plain) {
    using bits = typename Format::bits;
    if (values.scaling.low_bits == 0 && view.keeps_a_box()) [[likely]] {
      if (!values.scaling.has_mask && values.dequantise.shift == 0 && !values.limit.moves_aside())
          [[likely]] {
        return write_cells<4>(warp, values.work, view, [&](u32, float count) {
          return values.limit.clamped(values.dequantise.without_shift(count));
        });
      }
      return write_cells<2>(warp, values.work, view, [&](u32 cell, float count) {
        return values.scaling.has_mask && values.work.mask.test(cell)
                   ? static_cast<bits>(values.scaling.masked_value)
                   : values.limit(values.dequantise(count));
      });
    }
  }
  write_one_by_one(warp, values.format, view, [&](u32 cell) { return values.at(cell); });
}

/// Reads the integers and undoes the transform or the prediction. Sets `steps` to the unit that the
/// workspace then counts in.
template <class Warp>
GAPLESS_INLINE bool read_field(Warp warp, workspace& work, integer_context tile,
                               opened_frame const& frame, tile_view const& view,
                               decode_tables const& tables, bit_source& source, float& steps) {
  u32 const version = frame.version;
  u32 const dimensions = tile.box.dimensions;
  u32 axes_or_step_index = source.take(tile.is_cosine ? field::step_index
                                       : version > 1  ? field::axes(dimensions)
                                                      : field::lorenzo_order);
  if (!tile.is_cosine && dimensions > 1 && version > 1) {
    tile.has_other_shape = source.take(1) != 0;
  } else if (!tile.is_cosine && dimensions > 1) {
    if (axes_or_step_index > dimensions) return false;
    axes_or_step_index = low_bits(axes_or_step_index);
  }
  auto const dc_value = static_cast<float>(unzigzag(source.take_golomb(field::dc_order)));
  u32 active = 0;
  if (!read_integers(warp, work, tile, tables.coders, source, active)) return false;
  prefetch_partial_sectors(warp, view, frame.kind.width);  // any sooner, and L2 would lose them
  warp.for_each(1, [&](u32) { work.set_cell(0, dc_value); });
  if (!tile.is_cosine) {
    predict<false>(warp, work, tile.box, axes_or_step_index, tile.skips_masked);
    return true;
  }

  transform<false>(warp, work, tile.box, tables.cosines,
                   planes_in_use(warp, work, tile.box, active));
  steps = step_multiplier(axes_or_step_index);
  float const correction = correction_magnitude(axes_or_step_index);
  return read_list(warp, source, 1, [&](u32 cell, u32 at) {
    work.set_cell(cell, work.cell(cell) + (source.peek(at) % 2 != 0 ? -correction : correction));
  });
}

/// Reads a coded tile and writes it out.
template <class Warp>
GAPLESS_INLINE bool read_tile(Warp warp, decode_workspace& work, decode_job const& job,
                              opened_frame const& frame, tile_view const& view,
                              decode_tables const& tables, bit_source& source) {
  u32 const width = frame.kind.width;
  bool const is_cosine = source.take(1) != 0;
  bool const has_grid = !is_cosine && frame.version > 1;
  tile_scaling const scaling = tile_scaling::read(source, width, job.fills, frame.version);
  u32 const lows_at = source.skip(view.box.count() * scaling.low_bits);
  bool has_field = true;
  if (scaling.has_mask) [[unlikely]] {
    if (!read_mask(warp, work.mask, view.box, frame.version, source)) return false;
    has_field = frame.version == 1 || work.mask.count(warp) < view.box.count();
  }

  if (has_field) [[likely]] {
    if (frame.kind.is_pointwise) [[unlikely]] {
      if (!read_mask(warp, work.negatives, view.box, frame.version, source)) return false;
    }
    float steps = 1;
    integer_context const integers{view.box, is_cosine, false, has_grid && scaling.has_mask};
    if (!read_field(warp, work, integers, frame, view, tables, source, steps)) return false;
    // Most payloads end with empty lists, which one load shows before the stores have to drain.
    bool const is_finished =
        has_grid ? source.is_next(0b101, 3) : frame.version > 1 && source.is_next(0b10, 2);
    bool const is_valid = with_format(frame.kind, [&]<class Format>(Format format) {
      dequantiser<typename Format::real> const dequantise{format, frame.step, scaling, has_grid,
                                                          steps};
      if (!is_finite(dequantise.origin)) return false;
      value_decoder<Format> const values{format,  work,       view.box,
                                         scaling, dequantise, frame.limiter_for(format, job),
                                         source,  lows_at};
      write_values(warp, view, values);
      if (is_finished || !has_grid) [[likely]]
        return true;
      return read_list(warp, source, 1, [&](u32 cell, u32 at) {
        float const correction =
            source.peek(at) % 2 != 0 ? -lorenzo_correction : lorenzo_correction;
        if (u8* const address = view.find(cell)) format.write(address, values.at(cell, correction));
      });
    });
    if (!is_valid || is_finished) [[likely]]
      return is_valid;
  } else {
    with_bits(width, [&]<class Bits>(Bits) {
      write_constant(warp, view, static_cast<Bits>(scaling.masked_value));
    });
  }
  return read_exact_values(warp, view, width, job.fills, frame.version,
                           frame.version > 1 ? max_classes : 0, work.mask, source);
}

/// The bits of every value of a tile that has no payload: 0, within the limits unless it is a fill
/// value.
GAPLESS_INLINE u64 value_of_empty_tile(decode_job const& job, value_limits const& limits) {
  if (limits.low <= 0 && limits.high >= 0) return 0;
  return with_format(job.kind, [&]<class Format>(Format format) -> u64 {
    constexpr typename Format::real zero = 0;
    return job.fills.holds(zero) ? 0 : limiter{format, limits, nullptr}.clamped(zero);
  });
}

/// Decodes what `view` keeps of tile `tile`.
template <class Warp>
GAPLESS_INLINE errc decode_tile(Warp warp, decode_workspace& work, decode_job const& job,
                                opened_frame const& frame, u32 tile, tile_view const& view,
                                decode_tables const& tables) {
  u32 const width = frame.kind.width;
  u32 const raw_bytes = view.box.count() * width;
  paged_layout const layout = frame.layout(job);
  payload_place const place = find_payload(warp, job.frame.bytes, layout, tile);
  if (!place.is_valid(layout, frame.frame_bytes, raw_bytes)) return errc::corrupt;
  if (place.bytes == 0) {
    u64 const value = value_of_empty_tile(job, frame.limits);
    with_bits(width,
              [&]<class Bits>(Bits) { write_constant(warp, view, static_cast<Bits>(value)); });
    return errc::ok;
  }
  u8 const* const payload = job.frame.bytes + layout.payloads_at() + place.offset;
  warp.prefetch_l1(payload, place.bytes);
  bit_source source{payload, place.bytes};
  if (place.bytes == raw_bytes) [[unlikely]] {
    write_raw(warp, width, view, source);
    return errc::ok;
  }

  bool const is_valid = read_tile(warp, work, job, frame, view, tables, source);
  warp.barrier();  // no lane may start the next tile while another reads this one
  return is_valid ? errc::ok : errc::corrupt;
}

}  // namespace gapless::detail::bounded
