// Encoding one tile, by one warp, on either back end.
//
// The warp loads the tile into its workspace (load_tile.hpp), decorrelates it with the Lorenzo
// predictor (lorenzo.hpp) or the DCT (common/dct.hpp), and codes the integers with tANS
// (common/tans.hpp). Rounding DCT coefficients does not bound the error of each value, so the
// encoder then inverts the transform and lists a correction for each value that misses the bound
// (corrections.hpp).
//
//   payload := is_cosine
//              scaling              see tile_scaling.hpp
//              low bits, mask       if the scaling says so
//              signs                under a pointwise bound: a mask of the negative cells
//              axes or step_index   the predictor's axes, or the coefficients' step index
//              group shape          in a Lorenzo tile of two or three dimensions
//              dc_value             the first integer, which is much larger than the rest
//              integers
//              corrections          cells that move up or down
//              exact values         see common/exact_values.hpp
//
// If every cell is masked, the fields between the mask and the exact values are absent.
//
// Invariants
//   - A payload depends only on the tile's values and on the frame's options, bound and step.
//   - On the fast path, a tile that quantises to zeros has no payload. A tile that coding would not
//     shrink is stored raw, so no payload is longer than its values.
#pragma once

#include "codec/bounded/choose_scaling.hpp"
#include "codec/bounded/corrections.hpp"
#include "codec/bounded/jobs.hpp"
#include "codec/bounded/load_tile.hpp"
#include "codec/common/dct.hpp"
#include "codec/common/inpainting.hpp"
#include "codec/common/quantiser.hpp"
#include "codec/common/uncoded_tiles.hpp"

namespace gapless::detail::bounded {

struct encode_tables {
  table_set<encode_table> const& coders;
  short_cosines const& cosines;
};

/// Starts a payload and fills the workspace.
template <class Warp, class Kind>
GAPLESS_INLINE loaded_tile load_tile(Warp warp, encode_workspace& work, path way, Kind kind,
                                     bool is_cosine, bit_sink<Warp>& sink) {
  tile_input const tile = work.input;
  sink.append(is_cosine ? 1 : 0, 1);
  if (way == path::fast) {
    tile_scaling{tile.scaling.step_reduction, 0, false, 0, 0}.write(sink, kind.width, *tile.fills);
    loaded_tile const loaded = with_plain_format(
        kind, [&](auto format) { return quantise_fast(warp, format, work, tile, is_cosine); });
    fill_outside_box(warp, work, tile.view.box, 0);
    return loaded;
  }

  tile.scaling.write(sink, kind.width, *tile.fills);
  loaded_tile const loaded = with_format(kind, [&](auto format) {
    return quantise_general(warp, format, work, tile, is_cosine, sink);
  });
  tile_box const& box = tile.view.box;
  bool const has_signs =
      kind.is_pointwise && !(tile.scaling.has_mask && work.mask.count(warp) == box.count());
  if (has_signs) find_negatives(warp, runtime_format{kind}, tile.view, work.mask, work.sign_mask);
  GAPLESS_NO_UNROLL
  for (u32 i = tile.scaling.has_mask ? 0 : 1; i < (has_signs ? 2 : 1); ++i)
    write_mask(warp, i == 0 ? work.mask : work.sign_mask, box, sink);
  return loaded;
}

/// Writes the fields from the axes or the step index to the integers. Returns the step index, and
/// leaves a cosine tile in the workspace as the decoder will have it.
template <class Warp>
GAPLESS_INLINE u32 write_field(Warp warp, encode_workspace& work, u32 width, bool is_cosine,
                               bool has_mask, u32 axes, encode_tables const& tables,
                               bit_sink<Warp>& sink) {
  tile_box const box = work.input.view.box;
  integer_context integers{box, is_cosine, false, has_mask && !is_cosine};
  u32 step_index = 0;
  float scale = 1;
  if (is_cosine) {
    if (has_mask && work.mask.count(warp) != 0) inpaint(warp, work, box);
    transform<true>(warp, work, box, tables.cosines);
    step_index = choose_step_index(warp, work, box);
    scale = 1 / step_multiplier(step_index);
  } else {
    predict<true>(warp, work, box, axes, has_mask);
  }
  sink.append(is_cosine ? step_index : axes,
              is_cosine ? field::step_index : field::axes(box.dimensions));

  bool const has_dc = !integers.skips_masked || !work.mask.test(0);
  float const dc_value =
      round_with_offset(splat(has_dc ? work.cell(0) * scale : 0), tuning::rounding::offset)[0];
  warp.barrier();
  warp.for_each(1, [&](u32) { work.set_cell(0, 0); });
  if (!is_cosine && box.dimensions > 1) {
    integers.has_other_shape = tuning::weighs_group_shapes(box.dimensions, axes, has_mask) &&
                               prefers_other_groups(warp, work, integers);
    sink.append(integers.has_other_shape ? 1 : 0, 1);
  }
  sink.append_golomb(zigzag(static_cast<i32>(dc_value)), field::dc_order);
  u32 const tail_shape = is_cosine ? quantise<tuning::rounding>(warp, work, integers, scale)
                                   : quantise<void>(warp, work, integers, scale);
  u32 const active = write_integers(warp, work, integers, tables.coders, tail_shape, sink);
  if (!is_cosine) return 0;

  prefetch_values(warp, work.input.view, width);  // they have left the cache by now
  warp.barrier();
  warp.for_each(1, [&](u32) { work.set_cell(0, dc_value); });
  transform<false>(warp, work, box, tables.cosines, planes_in_use(warp, work, box, active));
  return step_index;
}

/// Ends the payload that `load_tile` began. Returns about how many bytes it would have under
/// Lorenzo.
template <class Warp, class Kind>
GAPLESS_INLINE u32 code_tile(Warp warp, encode_workspace& work, path way, Kind kind, bool is_cosine,
                             bool has_misses, encode_tables const& tables, bit_sink<Warp>& sink) {
  bool const has_mask = way == path::general && work.input.scaling.has_mask;
  bool const has_field = !has_mask || work.mask.count(warp) < work.input.view.box.count();
  lorenzo_estimate estimate{};
  u32 step_index = 0;
  if (has_field) {
    if (is_cosine && has_mask) open_holes(warp, work, work.input.view.box);
    estimate = estimate_lorenzo(warp, work, work.input.view.box, has_mask);
    estimate.bytes += sink.bytes();
    warp.barrier();
    step_index =
        write_field(warp, work, kind.width, is_cosine, has_mask, estimate.axes, tables, sink);
  }
  if (!is_cosine && !has_misses) {
    if (has_field) sink.append_golomb(0, 0);  // no correction
    write_no_exact_values(sink);
    warp.barrier();
    return estimate.bytes;
  }

  find_corrections(warp, kind, work, way, is_cosine, step_index);
  if (has_field) {
    write_list(
        warp, sink, [&](u32 lane) { return work.mask.of_lane(lane); }, 1,
        [&](u32 cell, u32 at) { sink.put(at, work.sign_mask.test(cell) ? 1 : 0); });
  }
  work.sign_mask.remove(warp, work.mask);
  if (work.sign_mask.count(warp) == 0) [[likely]] {
    write_no_exact_values(sink);
    warp.barrier();
    return estimate.bytes;
  }
  write_exact_values(warp, work.input.view, kind.width, *work.input.fills, work.sign_mask,
                     work.mask, way == path::fast ? 0 : max_classes, sink);
  return estimate.bytes;
}

/// For a tile of one special value. Returns the payload's size, unless that would be too large.
template <class Warp>
GAPLESS_INLINE u32 write_constant_tile(Warp warp, tile_input const& tile, u32 width, u32 raw_bytes,
                                       u8* room) {
  if (tile.scaling.masked_value == 0) return 0;
  bit_sink<Warp> sink{room, raw_bytes - 1};
  sink.append(0, 1);
  tile_scaling::only_masking(tile.scaling.masked_value).write(sink, width, *tile.fills);
  write_full_mask(tile.view.box, sink);
  write_no_exact_values(sink);
  warp.barrier();
  return min(sink.bytes(), raw_bytes);
}

/// What `encode_tile` returns on the fast path for a tile that does not suit it.
inline constexpr u32 needs_general_path = ~0U;

/// Writes a tile's payload to `room`, and returns its size. The room can hold the raw values
/// rounded up to 4, and on a GPU is aligned to 8. All of a frame's tiles widen the same `range`. A
/// caller tries the fast path first. `Kind` says what is known of the job's values at compile time.
///
/// Under `cosine`, Lorenzo is tried as well if a sample says that it might win. Its payload is
/// written after the first, and moved to the front if it is shorter. One loop serves every attempt,
/// so that a kernel has only one copy of the code for each path.
template <class Kind = value_kind, class Warp>
GAPLESS_INLINE u32 encode_tile(Warp warp, encode_workspace& work, path way, encode_job const& job,
                               frame_scale const& scale, tile_view const& view,
                               encode_tables const& tables, value_range& range, u8* room) {
  Kind const kind{job.kind};
  u32 const raw_bytes = view.box.count() * kind.width;
  if (raw_bytes == 0) return 0;
  if (way == path::fast && (scale.step == 0 || !kind.is_plain())) return needs_general_path;
  work.set_input(warp, {view, scale, &job.fills, job.keeps_grid()});
  verdict found = verdict::unknown;
  if (way == path::general)
    found = with_format(
        kind, [&](auto format) { return choose_general_scaling(warp, format, work, range); });

  bool is_cosine = job.tries_cosine && found != verdict::suits_only_lorenzo;
  u32 best = raw_bytes;
  u32 start = 0;
  while (found != verdict::constant) {
    bit_sink<Warp> sink{room + start, min(best - 1, raw_bytes - min(start, raw_bytes))};
    loaded_tile const loaded = load_tile(warp, work, way, kind, is_cosine, sink);
    if (way == path::fast && found == verdict::unknown) {
      found = with_plain_format(kind, [&](auto format) {
        return choose_fast_scaling(warp, format, work, loaded.values, range);
      });
      if (found == verdict::all_zero) return 0;
      if (found == verdict::needs_general_path) return needs_general_path;
      if (found != verdict::suits) continue;
    }
    if (way == path::fast && loaded.has_misses && !may_miss_on_fast_path(kind.width))
      return needs_general_path;

    u32 const estimate =
        code_tile(warp, work, way, kind, is_cosine, loaded.has_misses, tables, sink);
    if (is_cosine) {
      best = min(best, sink.bytes());
      if (!tuning::is_worth_trying(estimate, best)) break;
      is_cosine = false;
      start = best < raw_bytes ? round_up(best, 4) : 0;
    } else if (sink.bytes() >= best) {
      break;
    } else if (sink.fits()) {
      best = sink.bytes();
      if (start != 0)
        warp.for_each(ceil_div(best, 4), [&](u32 i) { store(room + 4 * i, sink.word(i)); });
      break;
    } else {
      start = 0;
    }
  }
  if (found == verdict::constant)
    best = write_constant_tile(warp, work.input, kind.width, raw_bytes, room);
  if (best == raw_bytes) {
    with_bits(kind.width, [&]<class Bits>(Bits) { copy_raw<Bits>(warp, work.input.view, room); });
  }
  return best;
}

}  // namespace gapless::detail::bounded
