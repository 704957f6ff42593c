// Storing what a view keeps of a tile, by one warp. There are three ways, from the quickest down:
// by quads if the tile is solid and aligned (tile_io.hpp), by evenly spaced single values if the
// kept cells are a box, and otherwise by finding each cell's address.
#pragma once

#include "codec/common/tile_io.hpp"

namespace gapless::detail::common {

/// Like `store`, for output in global memory. On a GPU it evicts nothing from L1, of which little
/// is left beside a kernel's shared memory.
template <class T>
GAPLESS_INLINE void store_past_l1(u8* address, T const& value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof value >= vec_bytes) {
    vec16 vecs[sizeof value / vec_bytes];
    std::memcpy(vecs, &value, sizeof value);
    GAPLESS_UNROLL
    for (u32 at = 0; at < sizeof value; at += vec_bytes) {
      vec16 const& vec = vecs[at / vec_bytes];
      asm volatile("st.global.L1::no_allocate.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address + at),
                   "r"(vec.word[0]), "r"(vec.word[1]), "r"(vec.word[2]), "r"(vec.word[3]));
    }
  } else if constexpr (sizeof value == 8) {
    asm volatile("st.global.L1::no_allocate.b64 [%0], %1;" ::"l"(address),
                 "l"(bit_cast<u64>(value)));
  } else if constexpr (sizeof value == 4) {
    asm volatile("st.global.L1::no_allocate.b32 [%0], %1;" ::"l"(address),
                 "r"(bit_cast<u32>(value)));
  } else {
    assume_global(address);
    store(address, value);
  }
#else
  store(address, value);
#endif
}

/// Stores value_of(cell) for each kept cell.
template <class Warp, class Format, class Value>
GAPLESS_INLINE void write_one_by_one(Warp warp, Format format, tile_view const& view,
                                     Value const& value_of) {
  warp.for_each(tile_cells, [&](u32 cell) {
    if (u8* const address = view.find(cell)) format.write(address, value_of(cell));
  });
}

/// Prepares for storing a tile whose rows start within a sector of 32 bytes. L2 must fetch the rest
/// of such a sector from DRAM, and holds up other stores while it does. The sectors in which the
/// rows end are the next tile's to prefetch.
template <class Warp>
GAPLESS_INLINE void prefetch_partial_sectors(Warp warp, tile_view const& view, u32 width) {
  u64 const misalignment = reinterpret_cast<std::uintptr_t>(view.origin) |
                           static_cast<u64>(view.stride[1] | view.stride[2]);
  if (misalignment % sector_bytes == 0 || !view.has_dense_rows(width)) [[likely]]
    return;
  warp.for_each(tile_cells / view.box.edge(), [&](u32 row) {
    u32 const y = view.box.coordinate(row, 0);
    u32 const z = view.box.coordinate(row, 1);
    if (y < view.span[1] && z < view.span[2])
      warp.prefetch_l2(view.origin + (y * view.stride[1] + z * view.stride[2]));
  });
}

/// Stores value_at(slot) for each kept cell of a view that `keeps_a_box`.
///
/// A lane takes 16 cells that are 256 apart, and so differ only along the slowest axis. Their
/// addresses are evenly spaced, and that axis keeps one range of cell numbers.
template <class Warp, class Value>
GAPLESS_INLINE void write_box(Warp warp, tile_view const& view, Value const& value_at) {
  tile_box const& box = view.box;
  auto const offset = [&](u32 cell) {
    return box.coordinate(cell, 0) * view.stride[0] + box.coordinate(cell, 1) * view.stride[1] +
           box.coordinate(cell, 2) * view.stride[2];
  };
  u32 first = 0;
  u32 slowest_first = 0;
  u32 slowest_span = 0;
  GAPLESS_UNROLL
  for (u32 axis = 0; axis < 3; ++axis) {
    if (axis >= box.dimensions) continue;
    slowest_first = view.first[axis] * box.stride(axis);
    slowest_span = view.span[axis] * box.stride(axis);
    first += slowest_first;
  }
  auto const keeps = [&](u32 cell, u32 axis) {
    return (axis + 1 >= box.dimensions) |
           (box.coordinate(cell, axis) - view.first[axis] < view.span[axis]);
  };
  i64 const start = offset(first);
  i64 const pitch = offset(256);
  warp.for_each(256, [&](u32 cell) GAPLESS_INLINE_LAMBDA {
    if (!(keeps(cell, 0) & keeps(cell, 1))) return;
    decltype(value_at(slot{})) values[16];
    GAPLESS_UNROLL
    for (u32 i = 0; i < 16; ++i) values[i] = value_at(slot{0, 256 * i, cell});
    i64 at = offset(cell) - start;
    GAPLESS_UNROLL
    for (u32 i = 0; i < 16; ++i, at += pitch) {
      if (cell + 256 * i - slowest_first < slowest_span) store_past_l1(view.origin + at, values[i]);
    }
  });
}

/// Stores value_of(cell, its float in the workspace) for each kept cell of a view that
/// `keeps_a_box`. A lane of a solid tile has `Depth` quads in flight.
template <u32 Depth, class Warp, class Value>
GAPLESS_INLINE void write_cells(Warp warp, workspace const& work, tile_view const& view,
                                Value const& value_of) {
  using bits = decltype(value_of(0U, 0.0F));
  if (!moves_in_quads<bits>(view)) [[unlikely]] {
    return write_box(warp, view, [&](slot at) {
      return value_of(at.index(), load<float>(work.cells + cell_offset(at)));
    });
  }
  quad_addresses<bits> const address{view};
  warp.template pipeline<Depth>(
      tile_quads, [&](slot at) { return work.at_offset(quad_offset(at)); },
      [&](slot at, quad const& cells) {
        auto const value = [&](u32 i) { return value_of(4 * at.index() | i, cells[i]); };
        store_past_l1(address(at), four<bits>{{value(0), value(1), value(2), value(3)}});
      });
}

}  // namespace gapless::detail::common
