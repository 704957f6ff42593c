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
//   - A tile that quantises to zeros has no payload. One that coding would not shrink is stored
//     raw, so no payload is longer than its values.
#pragma once

#include "codec/bounded/corrections.hpp"
#include "codec/bounded/jobs.hpp"
#include "codec/bounded/load_tile.hpp"
#include "codec/bounded/tile_stats.hpp"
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
template <class Warp>
GAPLESS_INLINE loaded_tile load_tile(Warp warp, workspace& work, tile_input const tile, dtype type,
                                     bool is_cosine, bit_sink<Warp>& sink) {
  sink.append(is_cosine ? 1 : 0, 1);
  tile.scaling.write(sink, width_of(type), *tile.fills);
  if (!tile.is_general) {
    if (tile.scale.step == 0) return {{NAN, NAN}, true};
    return with_float_format(type, [&]<class Format>(Format) {
      return is_cosine ? quantise_fast<Format, false>(warp, work, tile)
                       : quantise_fast<Format, true>(warp, work, tile);
    });
  }

  tile_box const& box = tile.view.box;
  loaded_tile loaded{};
  mask_plan plan{box.is_full() ? 1 : low_bits(box.dimensions), 0};  // for a constant tile
  if (tile.is_constant) {
    warp.for_each(tile_runs, [&](u32 run) { work.mask.set_run(run, box_bits(box, run)); });
  } else {
    loaded = with_float_format(type, [&]<class Format>(Format) {
      return quantise_general<Format>(warp, work, tile, is_cosine, sink);
    });
    if (tile.scaling.has_mask) plan = plan_mask(warp, work.mask, box);
  }
  if (tile.scaling.has_mask) write_mask(warp, work.mask, box, plan, sink);
  return loaded;
}

enum class load_verdict : u8 { all_zero, keep, reload, reload_for_lorenzo };

/// Chooses the tile's scaling, given the `values` that `quantise_fast` found without one. It also
/// widens the frame's `range` by the tile's ordinary values.
template <class Format, class Warp>
GAPLESS_INLINE load_verdict choose_scaling(Warp warp, encode_workspace& work,
                                           extremes<double> const& values, value_range& range) {
  using real = typename Format::real;
  auto const report = [&](extremes<real> const& ordinary) {
    warp.for_each(ordinary.is_empty() ? 0 : 1,
                  [&](u32) { range.include_atomically(ordinary.low, ordinary.high); });
  };
  tile_input tile = work.input;
  auto const step = static_cast<real>(tile.scale.step);
  extremes<real> const all{static_cast<real>(values.low), static_cast<real>(values.high)};
  real const reach = exact_steps<real> * step;
  if (-all.low < reach && all.high < reach &&
      !tile.fills->has_any_between(all.low - step, all.high + step)) {
    report(all);
    if (2 * all.largest() < step) return load_verdict::all_zero;
    if (sizeof(typename Format::bits) > 2 || tile.keeps_grid) return load_verdict::keep;
    tile.scaling.step_reduction =
        step_reduction_for<Format>(tile.scale, all.largest() + step, all.largest() / step);
    work.set_input(warp, tile);
    return tile.scaling.step_reduction == 0 ? load_verdict::keep : load_verdict::reload;
  }
  tile_stats<real> const stats = gather_tile_stats<Format>(warp, tile);
  report(stats.ordinary);
  if (stats.is_constant && stats.scaling.masked_value == 0) return load_verdict::all_zero;
  tile.scaling = stats.scaling;
  tile.is_general = true;
  tile.is_constant = stats.is_constant;
  work.set_input(warp, tile);
  return stats.suits_cosine ? load_verdict::reload : load_verdict::reload_for_lorenzo;
}

/// Writes the fields from the axes or the step index to the integers. Returns the step index, and
/// leaves a cosine tile in the workspace as the decoder will have it.
template <class Warp>
GAPLESS_INLINE u32 write_field(Warp warp, encode_workspace& work, u32 width, bool is_cosine,
                               u32 axes, encode_tables const& tables, bit_sink<Warp>& sink) {
  tile_box const box = work.input.view.box;
  bool const has_mask = work.input.scaling.has_mask;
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
template <class Warp>
GAPLESS_INLINE u32 code_tile(Warp warp, encode_workspace& work, dtype type, bool is_cosine,
                             bool has_misses, encode_tables const& tables, bit_sink<Warp>& sink) {
  bool const has_mask = work.input.scaling.has_mask;
  bool const has_field = !has_mask || work.mask.count(warp) < work.input.view.box.count();
  lorenzo_estimate estimate{};
  u32 step_index = 0;
  if (has_field) {
    if (is_cosine && has_mask) open_holes(warp, work, work.input.view.box);
    estimate = estimate_lorenzo(warp, work, work.input.view.box, has_mask);
    estimate.bytes += sink.bytes();
    warp.barrier();
    step_index = write_field(warp, work, width_of(type), is_cosine, estimate.axes, tables, sink);
  }
  if (!is_cosine && !has_misses) {
    sink.append(has_field ? 0b101 : 0b10, has_field ? 3 : 2);  // no correction, class or outlier
    warp.barrier();
    return estimate.bytes;
  }

  work.mask.clear(warp);
  work.sign_mask.clear(warp);
  with_float_format(type, [&]<class Format>(Format) {
    find_corrections<Format>(warp, work, is_cosine, step_index);
  });
  if (has_field) {
    write_list(
        warp, sink, [&](u32 lane) { return work.mask.of_lane(lane); }, 1,
        [&](u32 cell, u32 at) { sink.put(at, work.sign_mask.test(cell) ? 1 : 0); });
  }
  work.sign_mask.remove(warp, work.mask);
  write_exact_values(warp, work.input.view, width_of(type), *work.input.fills, work.sign_mask,
                     work.mask, sink);
  return estimate.bytes;
}

/// Writes a tile's payload to `room`, and returns its size. The room is aligned to 8, and can hold
/// the raw values rounded up to 4. All of a frame's tiles widen the same `range`.
///
/// Under `cosine`, Lorenzo is tried as well if a sample says that it might win. Its payload is
/// written after the first, and moved to the front if it is shorter. One loop serves every attempt,
/// so that a kernel has only one copy of the code.
template <class Warp>
GAPLESS_INLINE u32 encode_tile(Warp warp, encode_workspace& work, encode_job const& job,
                               frame_scale const& scale, tile_view const& view,
                               encode_tables const& tables, value_range& range, u8* room) {
  dtype const type = job.type;
  u32 const raw_bytes = view.box.count() * width_of(type);
  work.set_input(warp, {view, scale, &job.fills, job.keeps_grid()});
  bool is_cosine = job.tries_cosine;
  bool has_scaling = false;
  u32 best = raw_bytes;
  u32 start = 0;
  while (true) {
    bit_sink<Warp> sink{room + start, min(best - 1, raw_bytes - min(start, raw_bytes))};
    loaded_tile const loaded = load_tile(warp, work, work.input, type, is_cosine, sink);
    if (!has_scaling) {
      has_scaling = true;
      load_verdict const verdict = with_float_format(type, [&]<class Format>(Format) {
        return choose_scaling<Format>(warp, work, loaded.values, range);
      });
      if (verdict == load_verdict::all_zero) return 0;
      is_cosine = is_cosine && verdict != load_verdict::reload_for_lorenzo;
      if (verdict != load_verdict::keep) continue;
    }

    u32 const estimate = code_tile(warp, work, type, is_cosine, loaded.has_misses, tables, sink);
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
  if (best == raw_bytes) {
    with_bits(width_of(type),
              [&]<class Bits>(Bits) { copy_raw<Bits>(warp, work.input.view, room); });
  }
  return best;
}

}  // namespace gapless::detail::bounded
