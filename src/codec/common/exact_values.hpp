// The values that a bounded codec stores exactly: NaNs, infinities, fill values, and whatever the
// quantiser cannot bring within the bound.
//
// A value that many cells share is a *value class*, and is stored once with a mask (masks.hpp). The
// other cells are *outliers*, and are listed with their values. What comes later overwrites what
// came earlier, so a mask may cover the cells of later classes. A few odd NaNs then make no gaps in
// the mask of the land.
//
//   exact values := classes    for each: a one, its value and its mask; then a zero, unless there
//                              are `max_classes`
//                   outliers
#pragma once

#include "codec/common/masks.hpp"
#include "codec/common/reductions.hpp"
#include "codec/common/tile_io.hpp"
#include "codec/fill_values.hpp"

namespace gapless::detail::common {

inline constexpr u32 max_classes = 8;

/// A fill value or the usual NaN is written as its index, and any other value in full.
template <class Warp>
GAPLESS_INLINE void write_class_value(bit_sink<Warp>& sink, u64 value, u32 width,
                                      fill_set const& fills) {
  u32 index = 0;
  while (index < max_fill_values && fills.bits[index] != value) ++index;
  if (index < max_fill_values) return sink.append(1 | index << 1, 1 + field::fill_index);
  sink.append(0, 1);
  sink.append_value(value, width);
}

GAPLESS_INLINE u64 read_class_value(bit_source& source, u32 width, fill_set const& fills,
                                    u32 version) {
  return version > 1 && source.take(1) != 0 ? fills.bits[source.take(field::fill_index)]
                                            : source.take_value(width);
}

/// Sets `members` to the cells of `exact` that have the most common value of a sample of them, and
/// returns that value.
template <class Bits, class Warp>
GAPLESS_INLINE u64 find_class(Warp warp, tile_view const& view, cell_mask const& exact,
                              cell_mask& members) {
  typename Warp::template lanes<u64> samples{};
  u32 const sampled = warp.ballot([&](u32 lane) {
    vec16 const flags = exact.of_lane(lane);
    u32 cell = tile_cells;
    GAPLESS_UNROLL
    for (u32 i = 0; i < 4; ++i) {
      if (flags.word[i] != 0) cell = 128 * lane + 32 * i + countr_zero(flags.word[i]);
    }
    if (cell < tile_cells) samples[lane] = load<Bits>(view.address(cell));
    return cell < tile_cells;
  });
  u64 const value = mode_of(warp, samples, sampled);
  members.clear(warp);
  read_held_quads(
      warp, fixed_width<Bits>{}, view, [&](slot at, four<Bits> const& values, u32 /*held*/) {
        u32 const equal =
            which_of(values, [&](Bits each) { return each == static_cast<Bits>(value); });
        members.set(warp, 4 * at.index(), equal & exact.of_quad(at.index()));
      });
  return value;
}

/// Under a pointwise bound, the signs are a mask of the negative cells. This finds it, leaving out
/// the `ignored` cells.
template <class Warp>
GAPLESS_INLINE void find_negatives(Warp warp, runtime_format format, tile_view const& view,
                                   cell_mask const& ignored, cell_mask& negatives) {
  negatives.clear(warp);
  read_held_quads(warp, format, view, [&](slot at, four<u64> const& values, u32 /*held*/) {
    u32 const signs =
        which_of(values, [&](u64 value) { return value >> (8 * format.width() - 1) != 0; });
    negatives.set(warp, 4 * at.index(), signs & ~ignored.of_quad(at.index()));
  });
}

template <class Warp>
GAPLESS_INLINE void write_no_exact_values(bit_sink<Warp>& sink) {
  sink.append(0b10, 2);  // no class, and an empty list
}

/// Writes the values of the cells of `exact`, in up to `most_classes` classes. Both masks are
/// overwritten.
template <class Warp>
GAPLESS_INLINE void write_exact_values(Warp warp, tile_view const& view, u32 width,
                                       fill_set const& fills, cell_mask& exact, cell_mask& members,
                                       u32 most_classes, bit_sink<Warp>& sink) {
  u32 classes = 0;
  GAPLESS_NO_UNROLL
  for (u32 left = exact.count(warp); classes < most_classes && left > 1; ++classes) {
    u64 value = 0;
    with_bits(width,
              [&]<class Bits>(Bits) { value = find_class<Bits>(warp, view, exact, members); });
    u32 const found = members.count(warp);
    if (found == 1) break;

    // The mask is that of the members alone, or of all cells that are left, whichever is smaller.
    cell_mask const* mask = nullptr;
    mask_plan plan{0, ~0U};
    GAPLESS_NO_UNROLL
    for (u32 i = 0; i < (found < left ? 2 : 1); ++i) {
      cell_mask const* const candidate = i == 0 ? &members : &exact;
      mask_plan const tried = plan_mask(warp, *candidate, view.box);
      if (tried.bits >= plan.bits) continue;
      plan = tried;
      mask = candidate;
    }
    if (plan.bits + 8 * width >= list_bits(found, 8 * width)) break;

    sink.append(1, 1);
    write_class_value(sink, value, width, fills);
    write_mask(warp, *mask, view.box, plan, sink);
    exact.remove(warp, members);
    left -= found;
  }
  if (classes < max_classes) sink.append(0, 1);
  write_list(
      warp, sink, [&](u32 lane) { return exact.of_lane(lane); }, 8 * width,
      [&](u32 cell, u32 at) {
        with_bits(width,
                  [&]<class Bits>(Bits) { sink.put_value(at, load<Bits>(view.address(cell))); });
      });
  warp.barrier();
}

/// Stores `value` in each kept cell of `mask`.
template <class Bits, class Warp>
GAPLESS_INLINE void store_class(Warp warp, tile_view const& view, cell_mask const& mask,
                                Bits value) {
  bool const has_quads = moves_in_quads<Bits>(view);
  warp.for_each(tile_quads, [&](u32 index) {
    u32 cells = mask.of_quad(index);
    if (cells == 15 && has_quads)
      return store(view.address(4 * index), four<Bits>{{value, value, value, value}});
    for (; cells != 0; cells &= cells - 1) {
      if (u8* const address = view.find(4 * index + countr_zero(cells))) store(address, value);
    }
  });
}

/// Reads up to `most_classes` classes and then the outliers, and stores them in the kept cells. It
/// overwrites `mask`. Returns false if they are damaged.
template <class Warp>
GAPLESS_INLINE bool read_exact_values(Warp warp, tile_view const& view, u32 width,
                                      fill_set const& fills, u32 version, u32 most_classes,
                                      cell_mask& mask, bit_source& source) {
  GAPLESS_NO_UNROLL
  for (u32 classes = 0; classes < most_classes && source.take(1) != 0; ++classes) {
    u64 const value = read_class_value(source, width, fills, version);
    if (!read_mask(warp, mask, view.box, version, source)) return false;
    with_bits(width,
              [&]<class Bits>(Bits) { store_class(warp, view, mask, static_cast<Bits>(value)); });
  }
  return read_list(warp, source, 8 * width, [&](u32 cell, u32 at) {
    u8* const address = view.find(cell);
    if (address == nullptr) return;
    with_bits(width, [&]<class Bits>(Bits) { store(address, source.peek_value<Bits>(at)); });
  });
}

}  // namespace gapless::detail::common
