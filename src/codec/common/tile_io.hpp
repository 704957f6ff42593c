// Loading and storing a tile's values in the caller's memory, by one warp.
//
// In an aligned tile that is *solid* (full, and contiguous along x) each lane moves a quad by
// vector accesses. Any other tile, such as one at a ragged edge, with an odd pitch or cut by a
// region, moves single values. Either way, neighbouring lanes take neighbouring addresses, so
// accesses coalesce.
#pragma once

#include "codec/common/tile_grid.hpp"
#include "codec/common/workspace.hpp"
#include "simt/unaligned.hpp"

namespace gapless::detail::common {

/// Calls `body` with an unsigned integer of a float's `width`.
template <class Body>
GAPLESS_INLINE void with_bits(u32 width, Body const& body) {
  width == 4 ? body(u32{}) : width == 8 ? body(u64{}) : body(u16{});
}

template <class Bits>
struct alignas(min<std::size_t>(4 * sizeof(Bits), vec_bytes)) four {
  Bits of[4];
};

template <class Bits>
GAPLESS_INLINE four<Bits> gather_quad(tile_view const& view, u32 index, Bits absent) {
  u8 const* const first = view.address(4 * index);
  u32 const count = view.box.run_from(4 * index, 0, 4);
  assume_global(first);
  four<Bits> values;
  GAPLESS_UNROLL
  for (u32 i = 0; i < 4; ++i)
    values.of[i] = i < count ? load<Bits>(first + i * view.stride[0]) : absent;
  return values;
}

template <class Bits>
GAPLESS_INLINE bool moves_in_quads(tile_view const& view) {
  u8 const* const any_row = view.origin + (view.stride[1] | view.stride[2]) % i64{vec_bytes};
  return view.is_solid(sizeof(Bits)) && is_directly_accessible<four<Bits>>(view.origin) &&
         is_directly_accessible<four<Bits>>(any_row);
}

/// The addresses of a solid tile's quads.
template <class Bits>
class quad_addresses {
 public:
  GAPLESS_INLINE explicit quad_addresses(tile_view const& view)
      : view_{view}, odd_row_{offset(4 * warp_lanes)}, row_pair_{offset(8 * warp_lanes)} {}

  /// The warp's 32 quads are half a plane of a 3-D tile, two rows of a 2-D one, or part of a line.
  [[nodiscard]] GAPLESS_INLINE u8* operator()(slot at) const {
    constexpr u32 pair = 2 * warp_lanes;
    u8* const address = view_.origin + offset(4 * at.lane) + at.batch / pair * row_pair_ +
                        (at.row / pair * row_pair_ + (at.row % pair != 0 ? odd_row_ : 0));
    assume_global(address);
    return address;
  }

  /// Prefetches the whole tile, so that a loop over it waits for DRAM once and not at each step.
  template <class Warp>
  GAPLESS_INLINE void prefetch_l2(Warp warp) const {
    constexpr u32 line_cells = min<u32>(16, 64 / sizeof(Bits));
    warp.each_nosync([&](u32 lane) {
      constexpr u32 step = line_cells * warp_lanes;
      u8 const* address = view_.origin + offset(line_cells * lane);
      GAPLESS_NO_UNROLL
      for (u32 cell = 0; cell < tile_cells; cell += step, address += step / 256 * row_pair_)
        warp.prefetch_l2(address);
    });
  }

 private:
  [[nodiscard]] GAPLESS_INLINE i64 offset(u32 cell) const {
    return static_cast<i64>(view_.box.coordinate(cell, 0) * sizeof(Bits)) +
           view_.box.coordinate(cell, 1) * view_.stride[1] +
           view_.box.coordinate(cell, 2) * view_.stride[2];
  }

  tile_view view_;
  i64 odd_row_;
  i64 row_pair_;
};

template <class Warp>
GAPLESS_INLINE void prefetch_values(Warp warp, tile_view const& view, u32 width) {
  with_bits(width, [&]<class Bits>(Bits) {
    if (view.is_solid(sizeof(Bits))) quad_addresses<Bits>{view}.prefetch_l2(warp);
  });
}

/// Calls use(cell, value), in lane cell % 32, for each value of a tile that is kept whole.
template <class Bits, class Warp, class Use>
GAPLESS_INLINE void read_one_by_one(Warp warp, tile_view const& view, Use const& use) {
  warp.template pipeline<4>(
      tile_cells,
      [&](slot at) {
        u8 const* const address = view.address(at.index());
        assume_global(address);
        return view.box.holds(at.index()) ? load<Bits>(address) : Bits{0};
      },
      [&](slot at, Bits value) {
        if (view.box.holds(at.index())) use(at.index(), value);
      });
}

template <class Bits, class Warp, class Use>
GAPLESS_INLINE void gather_quads(Warp warp, tile_view const& view, Bits absent, Use const& use) {
  warp.template pipeline<4>(
      tile_quads, [&](slot at) { return gather_quad<Bits>(view, at.index(), absent); }, use);
}

/// Calls use(slot, values) for each quad of a tile that is kept whole. Cells outside the box get
/// `absent`.
template <class Bits, class Warp, class Use>
GAPLESS_INLINE void read_quads(Warp warp, tile_view const& view, Bits absent, Use const& use) {
  if (moves_in_quads<Bits>(view)) [[likely]] {
    quad_addresses<Bits> const address{view};
    return warp.template pipeline<sizeof(Bits) == 8 ? 4 : 8>(
        tile_quads, [&](slot at) { return load<four<Bits>>(address(at)); }, use);
  }
  gather_quads(warp, view, absent, use);
}

/// The same as `read_quads`, but calls use(slot, values, held), where `held` has a bit for each
/// cell in the box. The others are 0. It suits a long `use`, of which a kernel gets only two
/// copies.
template <class Bits, class Warp, class Use>
GAPLESS_INLINE void read_held_quads(Warp warp, tile_view const& view, Use const& use) {
  bool const has_quads = moves_in_quads<Bits>(view);
  quad_addresses<Bits> const address{view};
  if (has_quads) address.prefetch_l2(warp);
  warp.template pipeline<2>(
      tile_quads,
      [&](slot at) {
        return has_quads ? load<four<Bits>>(address(at)) : gather_quad(view, at.index(), Bits{0});
      },
      [&](slot at, four<Bits> const& values) {
        use(at, values, has_quads ? 15 : view.box.quad_bits(at.index()));
      });
}

/// The same as `read_held_quads`, for a `use` that overwrites the quad's place in the workspace.
/// The values can be staged in that place with cp.async, so all of the tile's loads are in flight
/// at once.
template <class Bits, class Warp, class Use>
GAPLESS_INLINE void read_quads_into(Warp warp, workspace& work, tile_view const& view,
                                    Use const& use) {
  if (!moves_in_quads<Bits>(view)) [[unlikely]] {
    return gather_quads(warp, view, Bits{0}, [&](slot at, four<Bits> const& values) {
      use(at, values, view.box.quad_bits(at.index()));
    });
  }
  quad_addresses<Bits> const address{view};
  auto const use_all = [&](slot at, four<Bits> const& values) { use(at, values, 15U); };
  if constexpr (Warp::prefers_cp_async && sizeof(four<Bits>) <= sizeof(quad)) {
    warp.template pipeline<4>(tile_quads, address, [&](slot at, u8 const* source) {
      warp.template cp_async_value<four<Bits>>(work.cells + quad_offset(at), source);
    });
    warp.cp_async_wait();
    warp.template pipeline<2>(
        tile_quads, [&](slot at) { return load<four<Bits>>(work.cells + quad_offset(at)); },
        use_all);
  } else {
    address.prefetch_l2(warp);
    warp.template pipeline<4>(
        tile_quads, [&](slot at) { return load<four<Bits>>(address(at)); }, use_all);
  }
}

/// Stores value_of(cell) for each kept cell.
template <class Bits, class Warp, class Value>
GAPLESS_INLINE void write_one_by_one(Warp warp, tile_view const& view, Value const& value_of) {
  warp.for_each(tile_cells, [&](u32 cell) {
    if (u8* const address = view.find(cell)) store<Bits>(address, value_of(cell));
  });
}

}  // namespace gapless::detail::common
