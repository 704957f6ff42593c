// Encoding one tile, by one warp, on either back end. tile.hpp shows the payload.
//
// Invariants
//   - A payload depends only on the tile's values.
//   - No run's codes take more than one bit a cell over the width of a key.
#pragma once

#include <optional>

#include "codec/lossless_lorenzo/choice.hpp"
#include "codec/lossless_lorenzo/mask.hpp"

namespace gapless::detail::lossless_lorenzo {

/// What one pass over a tile finds, if the cells that have one value are masked.
template <class Cell>
struct tile_survey {
  Cell any_bits;    ///< Its lowest set bit is the lowest that any present value has.
  u32 present;      ///< Cells.
  u32 interleaved;  ///< Masked cells in a run that also has present ones.
  u32 first_cell;   ///< The first that is present.
};

/// Sets `present`.
template <class Cell, class Warp>
GAPLESS_INLINE tile_survey<Cell> survey(Warp warp, cell_array<Cell> cells, u16* present,
                                        tile_box const& box, std::optional<Cell> masked) {
  typename Warp::template lanes<tile_survey<Cell>> found;
  warp.each([&](u32 lane) {
    tile_survey<Cell> own{0, 0, 0, tile_cells};
    GAPLESS_NO_UNROLL
    for (u32 run = lane; run < tile_runs; run += warp_lanes) {
      u32 const in_box = box.run_bits(run);
      u32 held = in_box;
      GAPLESS_UNROLL
      for (u32 i = 0; i < run_cells; ++i) {
        Cell const value = cells.get(cells.place_of(run * run_cells) + i);  // 0 outside the box
        bool const is_masked = value == masked;
        held &= is_masked ? ~(1U << i) : ~0U;
        own.any_bits |= is_masked ? 0 : value;
      }
      present[run] = static_cast<u16>(held);
      if (held == 0) continue;
      own.present += popcount(held);
      own.interleaved += popcount(in_box & ~held);
      own.first_cell = min(own.first_cell, run * run_cells + countr_zero(held));
    }
    found[lane] = own;
  });
  // Only the lowest set bit is needed, and a minimum finds that. Zero wraps to the largest.
  Cell const below_lowest =
      warp.min([&](u32 lane) { return (found[lane].any_bits & (0 - found[lane].any_bits)) - 1; });
  return {below_lowest + 1, warp.sum([&](u32 lane) { return found[lane].present; }),
          warp.sum([&](u32 lane) { return found[lane].interleaved; }),
          warp.min([&](u32 lane) { return found[lane].first_cell; })};
}

template <class Cell>
struct tile_plan {
  tile_kind kind;
  Cell masked_value;
  u32 shift;
  u32 axes;
  Cell base;
};

/// Leaves `present` as the plan has it.
template <class Cell, class Warp>
GAPLESS_INLINE tile_plan<Cell> plan_tile(Warp warp, cell_array<Cell> cells, u16* present,
                                         tile_box const& box, tiled_array const& array) {
  cell_sample const sample{box};
  auto const [common, count] = commonest(warp, cells, sample);
  GAPLESS_NO_UNROLL
  for (bool is_masked = count > 1;; is_masked = false) {
    auto const masked = is_masked ? std::optional{common} : std::nullopt;
    tile_survey<Cell> const found = survey(warp, cells, present, box, masked);
    if (found.present == 0) return {tile_kind::constant, common, 0, 0, 0};
    u32 const shift = max(bit_width(found.any_bits), 1) - 1;
    keying<Cell> const keys{array, shift};
    Cell const base = keys.key_of(cells.get(cells.place_of(found.first_cell)));
    axes_choice choices[2]{};  // without the mask, and with it
    GAPLESS_NO_UNROLL
    for (u32 masks = 0; masks < (is_masked ? 2 : 1); ++masks) {
      (masks == 0 ? choices[0] : choices[1]) =
          choose_axes(warp, cells, sample, keys, base, masked, masks != 0);
    }
    if (!is_masked) return {tile_kind::plain, 0, shift, choices[0].axes, base};

    // A run of one value costs nothing without a mask too, unless that value spoils the shift.
    u32 const lost_shift = shift - min(shift, bit_width((common & (0 - common)) - 1));
    if (choices[1].cost * found.present + 16 * mask_bits(warp, present, box) <
        (choices[0].cost + 16 * lost_shift) * (found.present + found.interleaved))
      return {tile_kind::masked, common, shift, choices[1].axes, base};
    warp.barrier();
  }
}

/// Codes the residuals of the runs from `first`, whose cells it may overwrite.
template <class Cell, class Warp>
GAPLESS_INLINE void write_batch(Warp warp, cell_array<Cell> cells, u16 const* present, u32 first,
                                u32 key_bits, bit_sink<Warp>& sink) {
  typename Warp::template lanes<coded_numbers<Cell, run_cells>> runs;
  warp.each([&](u32 lane) {
    auto& run = runs[lane];
    run.present = present[first + lane];
    GAPLESS_UNROLL
    for (u32 i = 0; i < run_cells; ++i) {
      Cell const residual = cells.get(cells.place_of((first + lane) * run_cells) + i);
      run.at[i] = (run.present >> i & 1) != 0 ? zigzag_within(residual, key_bits) : 0;
    }
    u32 const count = popcount(run.present);
    u32 const total = run.total_width();
    run.level = total == 0 ? 0 : 1 + total / count;
  });
  u32 const held = warp.ballot([&](u32 lane) { return runs[lane].present != 0; });
  if (held == 0) return;

  typename Warp::template lanes<code_lengths> lengths;
  warp.each_nosync([&](u32 lane) {
    auto& run = runs[lane];
    lengths[lane] = run.lengths();
    if (u32 const count = popcount(run.present); lengths[lane].total() > count * (key_bits + 1)) {
      run.level = key_bits + 1;
      lengths[lane] = {count, count * key_bits};
    }
  });
  u32 const top = warp.max([&](u32 lane) { return runs[lane].level; });
  u32 const width = bit_width(
      top - warp.min([&](u32 lane) { return runs[lane].present != 0 ? runs[lane].level : top; }));
  sink.append(top | width << field::top_level, field::top_level + field::level_width);
  u32 const levels_at = sink.reserve(width * popcount(held));
  warp.each_nosync([&](u32 lane) {
    if (runs[lane].present != 0)
      sink.put(levels_at + width * popcount(held & low_bits(lane)), top - runs[lane].level);
  });
  write_codes(warp, runs, lengths, sink);
}

/// Writes a tile's payload to `room`, and returns its size. The room is aligned to 4, and can hold
/// the raw values rounded up to that.
template <class Cell, class Warp>
GAPLESS_INLINE u32 encode_tile(Warp warp, workspace<Cell>& work, tiled_array const& array,
                               tile_view const& view, u8* room) {
  cell_array<Cell> const cells{work.bytes + work.head_bytes};
  tile_box const box = view.box;
  with_value_type<Cell>(array.width, [&]<class Bits>(Bits zero) {
    read_quads(warp, fixed_width<Bits>{}, view, zero, [&](slot at, four<Bits> const& values) {
      GAPLESS_UNROLL
      for (u32 i = 0; i < 4; ++i) cells.set(cells.place_of(4 * at.index()) + i, values.of[i]);
    });
  });
  tile_plan<Cell> const plan = plan_tile(warp, cells, work.present, box, array);
  warp.barrier();
  if (plan.kind == tile_kind::constant && plan.masked_value == 0) return 0;

  bit_sink<Warp> sink{work.bytes, sizeof work.bytes};
  sink.append(static_cast<u32>(plan.kind), field::kind);
  if (plan.kind != tile_kind::plain) sink.append_value(plan.masked_value, array.width);
  if (plan.kind == tile_kind::masked) write_mask(warp, work.present, box, sink);
  if (plan.kind != tile_kind::constant) {
    keying<Cell> const keys{array, plan.shift};
    sink.append(plan.shift | plan.axes << field::shift, field::shift + field::axes);
    sink.append_value(plan.base, array.width);
    warp.template pipeline<8>(
        tile_cells, [&](slot at) { return cells.get(cells.place_of(at.index())); },
        [&](slot at, Cell value) {
          cells.set(cells.place_of(at.index()), keys.key_of(value) - plan.base);
        });
    bool const is_full = box.is_full() && plan.kind == tile_kind::plain;
    predict<true>(warp, cells, work.present, is_full, prediction_grid{box}, plan.axes);
    GAPLESS_NO_UNROLL
    for (u32 first = 0; first < end_of_runs(box); first += warp_lanes)
      write_batch(warp, cells, work.present, first, keys.bits(), sink);
  }
  warp.barrier();

  u32 const raw_bytes = box.count() * array.width;
  if (sink.bytes() >= raw_bytes) {
    with_value_type<Cell>(array.width, [&]<class Bits>(Bits) { copy_raw<Bits>(warp, view, room); });
    return raw_bytes;
  }
  warp.each([&](u32 lane) {
    GAPLESS_UNROLL_BY(8)
    for (u32 at = 4 * lane; at < sink.bytes(); at += 4 * warp_lanes)
      store(room + at, load<u32>(work.bytes + at));
  });
  return sink.bytes();
}

}  // namespace gapless::detail::lossless_lorenzo
