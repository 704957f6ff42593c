// Walking over a tile's values in the caller's memory.
//
// A solid, aligned tile moves four values a lane at a time. Any other (a ragged edge, an odd pitch,
// a region) moves one, with neighbouring lanes on neighbouring values, so it still coalesces.
#pragma once

#include "codec/bounded/grid.hpp"
#include "core/unaligned.hpp"

namespace gapless::detail::bounded {

template <class Bits, u32 Count>
struct alignas(lesser<std::size_t>(Count * sizeof(Bits), chunk_bytes)) neighbours {
  static constexpr u32 count = Count;
  Bits of[Count];
};

template <class Bits>
GAPLESS_INLINE bool moves_in_quads([[maybe_unused]] tile_view const& view) {
  if (!view.is_solid(sizeof(Bits))) return false;
#ifdef __CUDA_ARCH__
  auto const pitches = static_cast<std::uintptr_t>(view.stride[1] | view.stride[2]);
  return (reinterpret_cast<std::uintptr_t>(view.origin) | pitches) % alignof(neighbours<Bits, 4>) ==
         0;
#else
  return true;
#endif
}

/// The address of a solid tile's quad, as one part for the lane and one that all lanes share.
template <class Bits>
GAPLESS_INLINE u8* quad_address(tile_view const& view, u32 index) {
  auto const offset = [&](u32 cell) {
    return static_cast<i64>(view.box.coordinate(cell, 0) * sizeof(Bits)) +
           view.box.coordinate(cell, 1) * view.stride[1] +
           view.box.coordinate(cell, 2) * view.stride[2];
  };
  u8* const address =
      view.origin + offset(index % warp_lanes * 4) + offset(index / warp_lanes * 128);
  assume_global(address);
  return address;
}

/// use(cell, neighbours<Bits, 1>) for each value of a tile that is kept whole, in lane cell % 32.
template <class Bits, class Warp, class Use>
GAPLESS_INLINE void read_one_by_one(Warp warp, tile_view const& view, Use const& use) {
  warp.template pipeline<8>(
      tile_cells,
      [&](u32 cell) {
        u8 const* const address = view.address(cell);
        assume_global(address);
        return view.box.holds(cell) ? load<Bits>(address) : Bits{0};
      },
      [&](u32 cell, Bits value) {
        if (view.box.holds(cell)) use(cell, neighbours<Bits, 1>{value});
      });
}

/// The same, or four values at a time, in whichever lane.
template <class Bits, class Warp, class Use>
GAPLESS_INLINE void read_values(Warp warp, tile_view const& view, Use const& use) {
  if (!moves_in_quads<Bits>(view)) return read_one_by_one<Bits>(warp, view, use);
  warp.template pipeline<sizeof(Bits) == 8 ? 4 : 8>(
      tile_quads,
      [&](u32 index) { return load<neighbours<Bits, 4>>(quad_address<Bits>(view, index)); },
      [&](u32 index, neighbours<Bits, 4> const& values) { use(4 * index, values); });
}

/// Stores value_of(cell) for each kept cell.
template <class Bits, class Warp, class Value>
GAPLESS_INLINE void write_one_by_one(Warp warp, tile_view const& view, Value const& value_of) {
  warp.for_each(tile_cells, [&](u32 cell) {
    if (u8* const address = view.find(cell)) store<Bits>(address, value_of(cell));
  });
}

}  // namespace gapless::detail::bounded
