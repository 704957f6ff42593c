// A tile that needs no entropy coder: one of zeros, or one that is stored raw.
#pragma once

#include "codec/common/bit_stream.hpp"
#include "codec/common/tile_output.hpp"

namespace gapless::detail::common {

template <class Bits, class Warp>
GAPLESS_INLINE void write_constant(Warp warp, tile_view const& view, Bits value) {
  if (!view.keeps_a_box())
    return write_one_by_one(warp, fixed_width<Bits>{}, view, [&](u32) { return value; });
  if (!moves_in_quads<Bits>(view)) return write_box(warp, view, [&](slot) { return value; });
  quad_addresses<Bits> const address{view};
  warp.template pipeline<4>(
      tile_quads, [&](slot) { return four<Bits>{{value, value, value, value}}; },
      [&](slot at, four<Bits> const& values) { store_past_l1(address(at), values); });
}

template <class Warp>
GAPLESS_INLINE void write_zeros(Warp warp, u32 width, tile_view const& view) {
  with_bits(width, [&](auto zero) { write_constant(warp, view, zero); });
}

/// Makes a payload of the tile's values.
template <class Bits, class Warp>
GAPLESS_INLINE void copy_raw(Warp warp, tile_view const view, u8* room) {
  read_one_by_one<Bits>(warp, view, [&](u32 cell, Bits value) {
    store(room + view.box.ordinal(cell) * sizeof value, value);
  });
}

/// For a payload that is the tile's values.
template <class Bits, class Warp>
GAPLESS_INLINE void write_raw(Warp warp, tile_view const& view, bit_source const& source) {
  write_one_by_one(warp, fixed_width<Bits>{}, view, [&](u32 cell) {
    return source.peek_value<Bits>(source.position() +
                                   view.box.ordinal(cell) * 8 * u32{sizeof(Bits)});
  });
}

template <class Warp>
GAPLESS_INLINE void write_raw(Warp warp, u32 width, tile_view const& view,
                              bit_source const& source) {
  with_bits(width, [&]<class Bits>(Bits) { write_raw<Bits>(warp, view, source); });
}

}  // namespace gapless::detail::common
