// A tile's integers are coded in 64 *groups* of 64 cells. A group's *class* measures the magnitude
// of its integers and picks its tANS table. A group of zeros has class 0, and all others are
// *active*. This file says which cells each group holds, and codes the map of their classes.
//
//   map := groups    how many groups there are up to the last active one; Exp-Golomb
//          mask      a bit for each of those except the last: whether it is active
//          top       the largest class
//          width     the number of bits in each of the next fields
//          classes   for each active group, `top` less its class
#pragma once

#include "codec/common/bit_stream.hpp"
#include "codec/common/tile_grid.hpp"
#include "codec/common/workspace.hpp"

namespace gapless::detail::common {

/// A quad's index is five digits in base 4. Two of them count the quads of a group, and the other
/// three the groups, so that a group's cells are alike: neighbours, or the same few frequencies.
class grouping {
 public:
  /// Where the tile is not a spectrum, a group has one of two shapes. In a cube it is 4 x 4 x 4
  /// cells, or else 16 x 4 x 1. In a plane it is 16 x 4, or else 4 x 16.
  GAPLESS_INLINE grouping(u32 dimensions, bool is_cosine, bool has_other_shape)
      : shifts_{dimensions == 3   ? (has_other_shape ? 0x86420U : 0x84062U)
                : is_cosine       ? 0x86042U
                : has_other_shape ? 0x82064U
                : dimensions == 2 ? 0x86240U
                                  : 0x86420U} {}

  /// The workspace offset of a group's first quad. Groups are numbered in Morton (Z) order, which
  /// puts low frequencies first.
  [[nodiscard]] GAPLESS_INLINE u32 offset_of(u32 group) const {
    u32 index = 0;
    GAPLESS_UNROLL
    for (u32 i = 0; i < 3; ++i)
      index |= ((group >> i & 1) | (group >> (i + 2) & 2)) << shift(2 + i);
    return quad_offset(index);
  }

  /// Fills in `work.group_offsets`.
  template <class Warp>
  GAPLESS_INLINE void prepare_group_offsets(Warp warp, workspace& work) const {
    warp.for_each(group_quads, [&](u32 i) {
      work.group_offsets[i] = static_cast<u16>(quad_offset(i % 4 << shift(0) | i / 4 << shift(1)));
    });
  }

 private:
  [[nodiscard]] GAPLESS_INLINE u32 shift(u32 digit) const { return shifts_ >> 4 * digit & 15; }

  /// Five hex digits, lowest first, that give the bit position in a quad's index of each base-4
  /// digit: the two that count within a group, and then the three of the group's number.
  u32 shifts_;
};

/// What the encoder and the decoder both know of a tile before its integers are coded.
struct integer_context {
  tile_box box;
  bool is_cosine;
  bool has_other_shape = false;  ///< Of its groups.
  bool skips_masked = false;     ///< The cells of the workspace's mask have no integers.

  [[nodiscard]] GAPLESS_INLINE grouping groups() const {
    return {box.dimensions, is_cosine, has_other_shape};
  }
};

/// Calls body(coded_at), where coded_at(offset) has a bit for each cell of the quad at that offset
/// that has an integer. A full tile gets its own instance of `body`, in which that is a constant.
template <class Body>
GAPLESS_INLINE auto with_coded_cells(workspace const& work, integer_context const& tile,
                                     Body const& body) {
  if (tile.box.is_full() && !tile.skips_masked) [[likely]]
    return body([](u32) { return 15U; });
  return body([&](u32 offset) {
    u32 const index = swizzled(offset / vec_bytes);
    return tile.box.quad_bits(index) & ~(tile.skips_masked ? work.mask.of_quad(index) : 0);
  });
}

/// Lists the groups of `mask` in `work.active`, and calls body(group, active_index) in some lane
/// for each of them.
template <class Warp, class Body>
GAPLESS_INLINE void list_active(Warp warp, workspace& work, u64 mask, Body const& body) {
  warp.for_each(tile_groups, [&](u32 group) {
    if ((mask >> group & 1) == 0) return;
    u32 const active_index = popcount64(mask & ((u64{1} << group) - 1));
    work.active[active_index] = static_cast<u8>(group);
    body(group, active_index);
  });
}

/// Returns the number of active groups.
template <class Warp>
GAPLESS_INLINE u32 write_class_map(Warp warp, workspace& work, bit_sink<Warp>& sink) {
  auto const low = [&](u32 lane) -> u32 { return work.classes[lane]; };
  auto const high = [&](u32 lane) -> u32 { return work.classes[warp_lanes + lane]; };
  u64 const mask = join_words(warp.ballot([&](u32 lane) { return low(lane) != 0; }),
                              warp.ballot([&](u32 lane) { return high(lane) != 0; }));
  u32 const groups = bit_width(mask);
  sink.append_golomb(groups, field::groups_order);
  if (groups == 0) return 0;

  u32 const top = warp.max([&](u32 lane) { return max(low(lane), high(lane)); });
  u32 const least = warp.min([&](u32 lane) { return min(low(lane) - 1, high(lane) - 1); }) + 1;
  u32 const width = bit_width(top - least);
  u32 const active = popcount64(mask);
  u32 const mask_at = sink.reserve(groups - 1);
  sink.append(top | width << field::top_class,
              field::top_class + (active > 1 ? field::class_width : 0));
  u32 const classes_at = sink.reserve(active * width);
  list_active(warp, work, mask, [&](u32 group, u32 active_index) {
    if (!sink.fits()) return;
    if (active_index == 0) sink.put_value(mask_at, mask ^ u64{1} << (groups - 1));
    sink.put(classes_at + active_index * width, top - work.classes[group]);
  });
  return active;
}

/// Fills in the classes of the active groups and counts them. Returns false if the map is damaged.
template <class Warp>
GAPLESS_INLINE bool read_class_map(Warp warp, workspace& work, bit_source& source, u32& active) {
  u32 const groups = source.take_golomb(field::groups_order);
  active = 0;
  if (groups == 0 || groups > tile_groups) return groups == 0;

  u64 const last = u64{1} << (groups - 1);
  u64 const mask = (source.peek_value<u64>(source.skip(groups - 1)) & (last - 1)) | last;
  active = popcount64(mask);
  u32 const top = source.take(field::top_class);
  u32 const width = source.take(active > 1 ? field::class_width : 0);
  u32 const classes_at = source.skip(active * width);
  bool is_valid = true;
  list_active(warp, work, mask, [&](u32 group, u32 active_index) {
    u32 const below = source.peek(classes_at + active_index * width) & low_bits(width);
    if (below >= top) is_valid = false;
    work.classes[group] = static_cast<u8>(top - below);
  });
  return warp.ballot([&](u32) { return !is_valid; }) == 0;
}

}  // namespace gapless::detail::common
