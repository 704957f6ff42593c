// Encoding one tile, by one warp, on either back end.
//
// The warp loads the tile into its workspace (load_tile.hpp), decorrelates it with the Lorenzo
// predictor (lorenzo.hpp) or the DCT (common/dct.hpp), and codes the integers with tANS
// (common/tans.hpp). Rounding DCT coefficients does not bound the error of each value, so the
// encoder then inverts the transform and lists a correction for each value that misses the bound.
//
//   payload := is_cosine
//              scaling               see common/scaling.hpp
//              low bits, fill mask   if the scaling says so
//              order or step_index   the predictor's order, or the coefficients' step index
//              dc_value              the first integer, which is much larger than the rest
//              integers
//              corrections           in a cosine tile: cells that move by a step, and their signs
//              outliers              cells whose values are stored exactly
//
// Invariants
//   - A payload depends only on the tile's values and on the frame's options, bound and step.
//   - A tile that quantises to zeros has no payload. One that coding would not shrink is stored
//     raw, so no payload is longer than its values.
#pragma once

#include "codec/bounded/jobs.hpp"
#include "codec/bounded/load_tile.hpp"
#include "codec/bounded/tuning.hpp"
#include "codec/common/dct.hpp"
#include "codec/common/quantiser.hpp"
#include "codec/common/uncoded_tiles.hpp"

namespace gapless::detail::bounded {

struct encode_tables {
  table_set<encode_table> const& coders;
  short_cosines const& cosines;
};

/// Starts a payload and fills the workspace.
template <class Warp>
GAPLESS_INLINE fast_result load_tile(Warp warp, encode_workspace& work, dtype type, bool is_cosine,
                                     bit_sink<Warp>& sink) {
  tile_input const tile = work.input;
  sink.append(is_cosine ? 1 : 0, 1);
  tile.scaling.write(sink, width_of(type));
  warp.each([&](u32 lane) {
    work.mask.set_lane(lane, {});
    work.sign_mask.set_lane(lane, {});
  });
  if (!tile.is_general) {
    if (tile.scale.step == 0) return {INFINITY, false};
    return with_float_format(type, [&]<class Format>(Format) {
      return is_cosine ? quantise_fast<Format, false>(warp, work, tile)
                       : quantise_fast<Format, true>(warp, work, tile);
    });
  }
  if (!tile.view.box.is_full()) work.clear(warp);
  with_float_format(type, [&]<class Format>(Format) {
    quantise_general<Format>(warp, work, tile, !is_cosine, sink);
  });
  if (tile.scaling.has_fill_mask) write_fill_mask(warp, work, sink);
  inpaint_specials(warp, work, tile.view.box);
  return {INFINITY, true};
}

enum class load_verdict : u8 { all_zero, keep, reload, reload_for_lorenzo };

/// Chooses the tile's scaling, given the `peak` that `quantise_fast` found without one.
template <class Format, class Warp>
GAPLESS_INLINE load_verdict choose_scaling(Warp warp, encode_workspace& work, float peak) {
  tile_input tile = work.input;
  using real = typename Format::real;
  real const extent =
      (static_cast<real>(peak) * real{1.01F} + 2) * static_cast<real>(tile.scale.step);
  real const fill = Format::widen(static_cast<typename Format::bits>(tile.fill));
  if (peak < exact_steps<real> && !(std::fabs(fill) <= extent)) {
    if (peak < 0.5F) return load_verdict::all_zero;
    if constexpr (sizeof(typename Format::bits) == 2) {
      tile.scaling.step_reduction = step_reduction_for<Format>(tile.scale, extent, peak);
      work.set_input(warp, tile);
    }
    return tile.scaling.step_reduction == 0 ? load_verdict::keep : load_verdict::reload;
  }
  tile_stats const stats = gather_tile_stats<Format>(warp, tile.view, tile.scale, tile.fill);
  tile.scaling = stats.scaling;
  tile.is_general = true;
  work.set_input(warp, tile);
  return stats.suits_cosine ? load_verdict::reload : load_verdict::reload_for_lorenzo;
}

template <class Warp>
GAPLESS_INLINE void write_outliers(Warp warp, encode_workspace const& work, u32 width,
                                   bit_sink<Warp>& sink) {
  auto const outliers = [&](u32 lane) {
    vec16 flags = work.sign_mask.of_lane(lane);
    vec16 const corrected = work.mask.of_lane(lane);
    GAPLESS_UNROLL
    for (u32 i = 0; i < 4; ++i) flags.word[i] &= ~corrected.word[i];
    return flags;
  };
  write_list(warp, sink, outliers, 8 * width, [&](u32 cell, u32 at) {
    with_bits(width, [&]<class Bits>(Bits) {
      sink.put_value(at, load<Bits>(work.input.view.address(cell)));
    });
  });
}

/// Ends the payload that `load_tile` began.
template <class Warp>
GAPLESS_INLINE void code_tile(Warp warp, encode_workspace& work, dtype type, bool is_cosine,
                              u32 order, encode_tables const& tables, bit_sink<Warp>& sink) {
  tile_box const box = work.input.view.box;
  integer_context const integers{box, is_cosine};
  u32 step_index = 0;
  float scale = 1;
  if (is_cosine) {
    transform<true>(warp, work, box, tables.cosines);
    step_index = choose_step_index(warp, work, box);
    scale = 1 / step_multiplier(step_index);
  } else {
    predict<true>(warp, work, box, order);
  }
  sink.append(is_cosine ? step_index : order, is_cosine ? field::step_index : field::lorenzo_order);

  float const dc_value =
      round_with_offset(splat(work.cell(0) * scale), tuning::rounding::offset)[0];
  sink.append_golomb(zigzag(static_cast<i32>(dc_value)), field::dc_order);
  warp.barrier();
  warp.for_each(1, [&](u32) { work.set_cell(0, 0); });
  u32 const tail_shape = is_cosine ? quantise<tuning::rounding>(warp, work, integers, scale)
                                   : quantise<void>(warp, work, integers, scale);
  u32 const active = write_integers(warp, work, integers, tables.coders, tail_shape, sink);

  if (is_cosine) {
    prefetch_values(warp, work.input.view, width_of(type));  // they have left the cache by now
    warp.barrier();
    warp.for_each(1, [&](u32) { work.set_cell(0, dc_value); });
    transform<false>(warp, work, box, tables.cosines, planes_in_use(warp, work, box, active));
    tile_input const tile = work.input;
    with_float_format(type, [&]<class Format>(Format) {
      tile.is_general ? find_corrections<Format, true>(warp, work, tile, step_index)
                      : find_corrections<Format, false>(warp, work, tile, step_index);
    });
    write_list(
        warp, sink, [&](u32 lane) { return work.mask.of_lane(lane); }, 1,
        [&](u32 cell, u32 at) { sink.put(at, work.sign_mask.test(cell) ? 1 : 0); });
  }
  write_outliers(warp, work, width_of(type), sink);
  warp.barrier();
}

/// Writes a tile's payload to `room`, and returns its size. The room is aligned to 8, and can hold
/// the raw values rounded up to 4.
///
/// Under `cosine`, Lorenzo is tried as well if a sample says that it might win. Its payload is
/// written after the first, and moved to the front if it is shorter. One loop serves every attempt,
/// so that a kernel has only one copy of the code.
template <class Warp>
GAPLESS_INLINE u32 encode_tile(Warp warp, encode_workspace& work, encode_job const& job,
                               frame_scale const& scale, tile_view const& view,
                               encode_tables const& tables, u8* room) {
  dtype const type = job.type;
  u32 const raw_bytes = view.box.count() * width_of(type);
  work.set_input(warp, {view, scale, job.fill, {}, false});
  bool is_cosine = job.tries_cosine;
  bool has_scaling = false;
  u32 best = raw_bytes;
  u32 start = 0;
  while (true) {
    bit_sink<Warp> sink{room + start, min(best - 1, raw_bytes - min(start, raw_bytes))};
    fast_result const fast = load_tile(warp, work, type, is_cosine, sink);
    if (!has_scaling) {
      has_scaling = true;
      load_verdict const verdict = with_float_format(type, [&]<class Format>(Format) {
        return choose_scaling<Format>(warp, work, fast.peak);
      });
      if (verdict == load_verdict::all_zero) return 0;
      is_cosine = is_cosine && verdict != load_verdict::reload_for_lorenzo;
      if (verdict != load_verdict::keep) continue;
    }
    if (!fast.holds) {
      warp.for_each(1, [&](u32) { work.input.is_general = true; });
      continue;
    }

    lorenzo_estimate const estimate = estimate_lorenzo(warp, work, work.input.view.box);
    warp.barrier();
    code_tile(warp, work, type, is_cosine, estimate.order, tables, sink);
    if (is_cosine) {
      best = min(best, sink.bytes());
      if (!tuning::is_worth_trying(estimate.bytes, best)) break;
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
