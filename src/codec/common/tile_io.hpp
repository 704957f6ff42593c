// Addressing and loading a tile's values in the caller's memory, by one warp. tile_output.hpp
// stores them.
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

template <class Bits>
struct alignas(min<std::size_t>(4 * sizeof(Bits), vec_bytes)) four {
  Bits of[4];
};

template <class Format>
GAPLESS_INLINE four<typename Format::real> widened(Format format,
                                                   four<typename Format::bits> const& values) {
  return {{format.widen(values.of[0]), format.widen(values.of[1]), format.widen(values.of[2]),
           format.widen(values.of[3])}};
}

/// A bit for each value that passes `test`.
template <class T, class Test>
GAPLESS_INLINE u32 which_of(four<T> const& values, Test const& test) {
  u32 found = 0;
  GAPLESS_UNROLL
  for (u32 i = 0; i < 4; ++i) found |= test(values.of[i]) ? 1U << i : 0;
  return found;
}

template <class Bits>
GAPLESS_INLINE bool moves_in_quads(tile_view const& view) {
  u8 const* const any_row = view.origin + (view.stride[1] | view.stride[2]) % i64{vec_bytes};
  return view.is_solid(sizeof(Bits)) && is_directly_accessible<four<Bits>>(view.origin) &&
         is_directly_accessible<four<Bits>>(any_row);
}

/// The addresses of the quads of a tile that is kept whole, leaving out any `detour`.
template <class Bits>
class quad_addresses {
 public:
  /// The default stride is that of a solid tile.
  GAPLESS_INLINE explicit quad_addresses(tile_view const& view, i64 x_stride = sizeof(Bits))
      : view_{view},
        x_stride_{x_stride},
        odd_row_{offset(4 * warp_lanes)},
        row_pair_{offset(8 * warp_lanes)} {}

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
    constexpr u32 step = line_cells * warp_lanes;
    warp.each_nosync([&](u32 lane) {
      u8 const* const first = view_.origin + offset(line_cells * lane);
      GAPLESS_NO_UNROLL
      for (u32 cell = 0; cell < tile_cells; cell += step) {
        if (view_.box.is_full() || view_.box.holds(cell + line_cells * lane))
          warp.prefetch_l2(first + cell / 256 * row_pair_);
      }
    });
  }

 private:
  [[nodiscard]] GAPLESS_INLINE i64 offset(u32 cell) const {
    return view_.box.coordinate(cell, 0) * x_stride_ +
           view_.box.coordinate(cell, 1) * view_.stride[1] +
           view_.box.coordinate(cell, 2) * view_.stride[2];
  }

  tile_view view_;
  i64 x_stride_;
  i64 odd_row_;
  i64 row_pair_;
};

/// Reads the quads of any tile that is kept whole. Here and below, `Format` need be no more than a
/// `fixed_width`.
template <class Format>
class quad_reader {
 public:
  using bits = typename Format::bits;

  GAPLESS_INLINE quad_reader(Format format, tile_view const& view)
      : address{view, view.stride[0]},
        has_quads{with_bits(format.width(),
                            [&]<class Stored>(Stored) { return moves_in_quads<Stored>(view); })},
        format_{format},
        view_{view} {}

  /// A value at a time. Cells outside the box get `absent`.
  [[nodiscard]] GAPLESS_INLINE four<bits> gather(slot at, bits absent) const {
    i64 const x = view_.stride[0];
    i64 offsets[4] = {0, x, 2 * x, 3 * x};
    if (view_.thin != nullptr) [[unlikely]] {
      GAPLESS_NO_UNROLL
      for (u32 i = 0; i < 4; ++i) {  // which rotates them, to keep the code short
        i64 const next = offsets[0] + view_.detour(4 * at.index() + i);
        GAPLESS_UNROLL
        for (u32 j = 0; j < 4; ++j) offsets[j] = j < 3 ? offsets[(j + 1) % 4] : next;
      }
    }
    u8 const* const first = address(at);
    u32 const count = view_.box.run_from(4 * at.index(), 0, 4);
    return with_stored_bits([&]<class Stored>(Stored) {
      four<bits> values;
      GAPLESS_UNROLL
      for (u32 i = 0; i < 4; ++i)
        values.of[i] = i < count ? load<Stored>(first + offsets[i]) : absent;
      return values;
    });
  }

  [[nodiscard]] GAPLESS_INLINE four<bits> operator()(slot at) const {
    if (!has_quads) return gather(at, 0);
    return with_stored_bits([&]<class Stored>(Stored) {
      auto const values = load<four<Stored>>(address(at));
      return four<bits>{{values.of[0], values.of[1], values.of[2], values.of[3]}};
    });
  }

  /// A bit for each cell of the quad that is in the box.
  [[nodiscard]] GAPLESS_INLINE u32 held(slot at) const {
    return has_quads ? 15 : view_.box.quad_bits(at.index());
  }

  quad_addresses<bits> address;
  bool has_quads;

 private:
  /// Calls `body` with the type that a value has in memory.
  template <class Body>
  GAPLESS_INLINE auto with_stored_bits(Body const& body) const {
    if constexpr (Format::has_fixed_width) {
      return body(bits{});
    } else {
      return with_bits(format_.width(), body);
    }
  }

  Format format_;
  tile_view const& view_;
};

template <class Warp>
GAPLESS_INLINE void prefetch_values(Warp warp, tile_view const& view, u32 width) {
  with_bits(width, [&]<class Bits>(Bits) {
    if (view.has_dense_rows(sizeof(Bits))) quad_addresses<Bits>{view}.prefetch_l2(warp);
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

template <class Warp, class Format, class Use>
GAPLESS_INLINE void gather_quads(Warp warp, Format format, tile_view const& view,
                                 typename Format::bits absent, Use const& use) {
  quad_reader const reader{format, view};
  warp.template pipeline<4>(tile_quads, [&](slot at) { return reader.gather(at, absent); }, use);
}

/// Calls use(slot, values) for each quad of a tile that is kept whole. Cells outside the box get
/// `absent`.
template <class Warp, class Format, class Use>
GAPLESS_INLINE void read_quads(Warp warp, Format format, tile_view const& view,
                               typename Format::bits absent, Use const& use) {
  using bits = typename Format::bits;
  if (format.width() == sizeof(bits) && moves_in_quads<bits>(view)) [[likely]] {
    quad_addresses<bits> const address{view};
    return warp.template pipeline<sizeof(bits) == 8 ? 4 : 8>(
        tile_quads, [&](slot at) { return load<four<bits>>(address(at)); }, use);
  }
  gather_quads(warp, format, view, absent, use);
}

/// An `absent` that changes neither the least nor the greatest of a tile's values.
template <class Format>
GAPLESS_INLINE typename Format::bits any_held_value(Format format, tile_view const& view) {
  return view.box.is_full() ? 0 : format.read(view.address(0));
}

/// The same as `read_quads`, but calls use(slot, values, held), where `held` has a bit for each
/// cell in the box. The others are 0. It suits a long `use`, of which a kernel gets only two
/// copies.
template <class Warp, class Format, class Use>
GAPLESS_INLINE void read_held_quads(Warp warp, Format format, tile_view const& view,
                                    Use const& use) {
  quad_reader const reader{format, view};
  if (reader.has_quads) reader.address.prefetch_l2(warp);
  warp.template pipeline<2>(tile_quads, reader,
                            [&](slot at, auto const& values) { use(at, values, reader.held(at)); });
}

/// Whether `stage_quads` keeps values of this type in the workspace. The CPU has no need to.
template <class Warp, class Bits>
inline constexpr bool stages_quads = Warp::prefers_cp_async && sizeof(four<Bits>) <= sizeof(quad);

/// Starts a pass that overwrites each quad's place in the workspace. The values are *staged* in
/// that place, so all of a solid tile's loads are in flight at once.
template <class Warp, class Bits>
GAPLESS_INLINE void stage_quads(Warp warp, workspace& work, tile_view const& view, Bits absent) {
  if constexpr (stages_quads<Warp, Bits>) {
    if (!moves_in_quads<Bits>(view)) [[unlikely]] {
      prefetch_values(warp, view, sizeof(Bits));
      return gather_quads(
          warp, fixed_width<Bits>{}, view, absent,
          [&](slot at, four<Bits> const& values) { store(work.cells + quad_offset(at), values); });
    }
    warp.template pipeline<4>(
        tile_quads, quad_addresses<Bits>{view}, [&](slot at, u8 const* source) {
          warp.template cp_async_value<four<Bits>>(work.cells + quad_offset(at), source);
        });
    warp.cp_async_wait();
  } else {
    prefetch_values(warp, view, sizeof(Bits));
  }
}

/// The rest of that pass, which is like `read_quads`.
template <class Warp, class Bits, class Use>
GAPLESS_INLINE void read_staged_quads(Warp warp, workspace const& work, tile_view const& view,
                                      Bits absent, Use const& use) {
  if constexpr (stages_quads<Warp, Bits>) {
    warp.template pipeline<2>(
        tile_quads, [&](slot at) { return load<four<Bits>>(work.cells + quad_offset(at)); }, use);
  } else {
    read_quads(warp, fixed_width<Bits>{}, view, absent, use);
  }
}

/// Sets the workspace's cells that lie outside the box.
template <class Warp>
GAPLESS_INLINE void fill_outside_box(Warp warp, workspace& work, tile_box const& box, float value) {
  warp.for_each(box.is_full() ? 0 : tile_quads, [&](u32 index) {
    u32 const held = box.quad_bits(index);
    if (held == 15) return;
    quad const cells = work.at_offset(quad_offset(index));
    auto const cell = [&](u32 i) { return (held >> i & 1) != 0 ? cells[i] : value; };
    work.set_at_offset(quad_offset(index), quad{cell(0), cell(1), cell(2), cell(3)});
  });
}

}  // namespace gapless::detail::common
