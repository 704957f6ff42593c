// Coding a *mask*, which is a set of a tile's cells.
//
// Land, sea floor and missing data are coherent, so the encoder takes differences modulo 2 along
// whichever axes leave the fewest ones. This is the Lorenzo predictor on bits. The ones that are
// left are the mask's *edges*, and are listed (elias_fano.hpp). A mask with too many edges is
// stored as a bitmap.
//
//   mask := is_bitmap
//           bits         in a bitmap: one for each cell of the box
//           axes, edges  otherwise
//
// The difference along x runs through all cells in order, from the end of one line into the next.
#pragma once

#include "codec/common/elias_fano.hpp"
#include "codec/common/tile_grid.hpp"

namespace gapless::detail::common {

/// A lane's part of a mask, and the bit of the cell before it.
struct lane_bits {
  vec16 bits;
  u32 before;

  /// The mask's differences along those of y and z that are in `axes`. A lane has half a plane of a
  /// cube, or two lines of a square.
  GAPLESS_INLINE lane_bits(cell_mask const& mask, tile_box const& box, u32 axes, u32 lane) {
    auto const along_z = [&](u32 holder) {  // which wraps around if it is before lane 0
      vec16 const own = holder < warp_lanes ? mask.of_lane(holder) : vec16{};
      vec16 const below =
          (axes & 4) != 0 && holder - 2 < warp_lanes - 2 ? mask.of_lane(holder - 2) : vec16{};
      return vec_of([&](u32 i) { return own.word[i] ^ below.word[i]; });
    };
    vec16 const own = along_z(lane);
    vec16 const previous = along_z(lane - 1);
    auto const word = [&](i32 i) { return i < 0 ? previous.word[i + 4] : own.word[i]; };
    auto const along_y = [&](i32 i) {
      u32 const earlier = i == 0 && lane % 2 == 0 ? 0 : word(i - 1);
      u32 const line_before =
          box.dimensions == 2 ? word(i - 2) : funnel_shift_left(earlier, word(i), 16);
      return word(i) ^ ((axes & 2) != 0 ? line_before : 0);
    };
    before = along_y(-1) >> 31;
    bits = vec_of([&](u32 i) { return along_y(static_cast<i32>(i)); });
    if (box.is_full()) return;
    before &= box.holds(128 * lane - 1) ? 1 : 0;
    bits = vec_of([&](u32 i) {
      return bits.word[i] &
             (box.run_bits(8 * lane + 2 * i) | box.run_bits(8 * lane + 2 * i + 1) << 16);
    });
  }

  [[nodiscard]] GAPLESS_INLINE vec16 along_x() const {
    return vec_of([&](u32 i) {
      return bits.word[i] ^
             funnel_shift_left(i == 0 ? before << 31 : bits.word[i - 1], bits.word[i], 1);
    });
  }
};

struct mask_plan {
  static constexpr u32 bitmap = 8;

  u32 axes;  ///< Or `bitmap`.
  u32 bits;  ///< About what the mask will take.
};

template <class Warp>
GAPLESS_INLINE mask_plan plan_mask(Warp warp, cell_mask const& mask, tile_box const& box) {
  u32 fewest = ~0U;  // edges, above their axes
  GAPLESS_NO_UNROLL
  for (u32 axes = 0; axes < 1U << box.dimensions; axes += 2) {
    u32 const counts = warp.sum([&](u32 lane) {
      lane_bits const changes{mask, box, axes, lane};
      return count_bits(changes.bits) | count_bits(changes.along_x()) << 16;
    });
    fewest = min(fewest, min((counts & 0xFFFF) << 3 | axes, counts >> 16 << 3 | (axes + 1)));
  }
  u32 const bits = list_bits(fewest >> 3, 0);
  return bits < box.count() ? mask_plan{fewest % 8, bits}
                            : mask_plan{mask_plan::bitmap, box.count()};
}

/// No cell of the mask lies outside the box.
template <class Warp>
GAPLESS_INLINE void write_mask(Warp warp, cell_mask const& mask, tile_box const& box,
                               mask_plan const& plan, bit_sink<Warp>& sink) {
  if (plan.axes == mask_plan::bitmap) {
    sink.append(1, 1);
    u32 const at = sink.reserve(box.count());
    warp.for_each(sink.fits() ? tile_runs : 0,
                  [&](u32 run) { sink.put(at + box.ordinal(16 * run), mask.of_run(run)); });
  } else {
    sink.append(plan.axes << 1, 1 + box.dimensions);
    auto const edges = [&](u32 lane) {
      lane_bits const changes{mask, box, plan.axes, lane};
      return plan.axes % 2 != 0 ? changes.along_x() : changes.bits;
    };
    write_list(warp, sink, edges, 0, [](u32, u32) {});
  }
  warp.barrier();
}

template <class Warp>
GAPLESS_INLINE void write_mask(Warp warp, cell_mask const& mask, tile_box const& box,
                               bit_sink<Warp>& sink) {
  write_mask(warp, mask, box, plan_mask(warp, mask, box), sink);
}

/// The mask of a whole box, which is one edge along x, at cell 0.
template <class Warp>
GAPLESS_INLINE void write_full_mask(tile_box const& box, bit_sink<Warp>& sink) {
  sink.append(1 << 1, 1 + box.dimensions);
  sink.append_golomb(1, 0);
  sink.append(1U << list_low_bits(1), list_low_bits(1) + 1);
}

/// A prefix XOR over all cells.
template <class Warp>
GAPLESS_INLINE void undo_edges_along_x(Warp warp, cell_mask& mask) {
  u32 const odd_lanes =
      warp.ballot([&](u32 lane) { return count_bits(mask.of_lane(lane)) % 2 != 0; });
  warp.each([&](u32 lane) {
    vec16 flags = mask.of_lane(lane);
    u32 is_open = popcount(odd_lanes & low_bits(lane)) % 2;
    GAPLESS_UNROLL
    for (u32& word : flags.word) {
      GAPLESS_UNROLL
      for (u32 distance = 1; distance < 32; distance *= 2) word ^= word << distance;
      word ^= 0 - is_open;
      is_open = word >> 31;
    }
    mask.set_lane(lane, flags);
  });
}

/// A prefix XOR along y or z. A lane takes 16 neighbouring lines.
template <class Warp>
GAPLESS_INLINE void undo_edges_along(Warp warp, cell_mask& mask, tile_box const& box, u32 axis) {
  u32 const stride = box.stride(axis) / 16;
  warp.for_each(tile_runs / box.edge(), [&](u32 lines) {
    u32 const first = lines % stride + lines / stride * stride * box.edge();
    u32 bits = 0;
    GAPLESS_UNROLL_BY(4)
    for (u32 i = 0; i < box.edge(); ++i)
      mask.set_run(first + i * stride, bits ^= mask.of_run(first + i * stride));
  });
}

/// Returns false if the mask is damaged. In version 1 of the frame, a mask is its edges along x and
/// nothing else.
template <class Warp>
GAPLESS_INLINE bool read_mask(Warp warp, cell_mask& mask, tile_box const& box, u32 version,
                              bit_source& source) {
  if (version > 1 && source.take(1) != 0) {
    u32 const at = source.skip(box.count());
    warp.for_each(tile_runs, [&](u32 run) {
      mask.set_run(run, source.peek(at + box.ordinal(16 * run)) & box.run_bits(run));
    });
    return !source.has_overrun();
  }
  u32 const axes = version > 1 ? source.take(box.dimensions) : 1;
  mask.clear(warp);
  if (!read_list(warp, source, 0, [&](u32 cell, u32) { mask.set(warp, cell, 1); })) return false;
  if (axes % 2 != 0) undo_edges_along_x(warp, mask);
  GAPLESS_NO_UNROLL
  for (u32 axis = 1; axis < box.dimensions; ++axis) {
    if ((axes >> axis & 1) != 0) undo_edges_along(warp, mask, box, axis);
  }
  warp.for_each(box.is_full() ? 0 : tile_runs,
                [&](u32 run) { mask.set_run(run, mask.of_run(run) & box.run_bits(run)); });
  return true;
}

}  // namespace gapless::detail::common
