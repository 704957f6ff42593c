// A tile's *fixups* bring each of its values within the bound after the inverse transform, since
// rounding coefficients does not bound the error of a single value. One warp codes one tile.
//
//   payload := signs          under a pointwise bound: a mask of the negative cells
//              has_exact
//              exact values   if so (common/exact_values.hpp)
//              corrections    cells that move by one step, each with its sign
//
// A payload that is as long as the tile's raw values holds those values instead.
#pragma once

#include "codec/common/exact_values.hpp"
#include "codec/common/uncoded_tiles.hpp"
#include "codec/wavelet/index.hpp"
#include "codec/wavelet/levels.hpp"
#include "codec/wavelet/tuning.hpp"

namespace gapless::detail::wavelet {

/// A coded payload is put together in shared memory, so none is longer.
inline constexpr u32 most_fixup_bytes = 4 * tile_cells;

/// What `write_exact_values` overwrites.
struct fixup_workspace {
  common::cell_mask exact;
  common::cell_mask members;
};

/// Writes nothing if no cell needs a fixup or a sign.
template <class Warp>
GAPLESS_INLINE void write_fixups(Warp warp, fixup_workspace& memory, fixup_masks const& masks,
                                 batch_work const& work, brick_part const& part,
                                 common::bit_sink<Warp>& sink) {
  warp.each([&](u32 lane) { memory.exact.set_lane(lane, masks.sign_mask.of_lane(lane)); });
  memory.exact.remove(warp, masks.correction_mask);
  bool const has_exact = memory.exact.count(warp) != 0;
  if (!has_exact && masks.correction_mask.count(warp) == 0 && !work.kind.is_pointwise) return;

  if (has_exact || work.kind.is_pointwise) [[unlikely]] {
    tile_view const view = work.bricks[part.brick].values.tile(work.dimensions, part.index);
    if (work.kind.is_pointwise) {
      common::find_negatives(warp, runtime_format{work.kind}, view, memory.exact, memory.members);
      common::write_mask(warp, memory.members, view.box, sink);
    }
    sink.append(has_exact ? 1 : 0, 1);
    if (has_exact)
      common::write_exact_values(warp, view, work.width(), work.fills, memory.exact, memory.members,
                                 common::max_classes, sink);
  } else {
    sink.append(0, 1);
  }
  common::write_list(
      warp, sink, [&](u32 lane) { return masks.correction_mask.of_lane(lane); }, 1,
      [&](u32 cell, u32 at) { sink.put(at, masks.sign_mask.test(cell) ? 1 : 0); });
  warp.barrier();
}

GAPLESS_INLINE u32 raw_tile_bytes(batch_work const& work, u32 tile) {
  return volume::dense(nullptr, work.extents, 0).tile(work.dimensions, tile).box.count() *
         work.width();
}

/// Only measures each payload. `fill_pages` writes it, once its offset is known.
struct measure_fixups {
  using memory = fixup_workspace;

  batch_work work;
  fixup_masks const* masks;
  u16* sizes;

  template <class Warp>
  GAPLESS_INLINE void operator()(Warp warp, memory& shared, u32 work_index) const {
    brick_part const part{work_index, work.value_tiles};
    common::bit_sink<Warp> sink{nullptr, 0};
    write_fixups(warp, shared, masks[work_index], work, part, sink);
    if (sink.bytes() == 0) return;
    u32 const raw_bytes = raw_tile_bytes(work, part.index);
    u32 const bytes = sink.bytes() <= most_fixup_bytes ? min(sink.bytes(), raw_bytes) : raw_bytes;
    warp.for_each(1, [&](u32) {
      sizes[part.brick * work.layout.pages * page_payloads + work.band_tiles + part.index] =
          static_cast<u16>(bytes);
      atomic_word::add(work.bricks[part.brick].bytes, 2 + bytes);
    });
  }
};

/// Finishes a tile's values, if they need that, and then applies its fixups.
struct apply_fixups {
  using memory = common::cell_mask;

  batch_work work;
  bool corrects;  ///< A preview takes the exact values alone.

  template <class Warp>
  GAPLESS_INLINE errc operator()(Warp warp, memory& mask, u32 work_index) const {
    brick_part const part{work_index, work.value_tiles};
    brick_state const& brick = work.bricks[part.brick];
    if (brick.is_skipped) return errc::ok;
    found_payload const payload = find_payload(warp, work, brick, work.band_tiles + part.index);
    fill_set const* const fills = fills_within(brick);
    bool const needs_finishing = work.kind.is_pointwise || fills != nullptr;
    if (payload.is_valid && payload.bytes == 0 && !needs_finishing) return errc::ok;
    tile_view const view = brick.values.tile(work.dimensions, part.index);
    if (view.is_empty) return errc::ok;
    u32 const raw_bytes = view.box.count() * work.width();
    if (!payload.is_valid || payload.bytes > raw_bytes) return errc::corrupt;

    common::bit_source source{payload.data, max(payload.bytes, 1)};
    if (payload.bytes == raw_bytes) {
      common::write_raw(warp, work.width(), view, source);
      return errc::ok;
    }
    if (work.kind.is_pointwise &&
        (payload.bytes == 0 || !common::read_mask(warp, mask, view.box, brick.version, source)))
      return errc::corrupt;
    if (needs_finishing) finish(warp, brick, fills, view, mask);
    if (payload.bytes == 0) return errc::ok;
    bool const is_valid =
        (source.take(1) == 0 ||
         common::read_exact_values(warp, view, work.width(), work.fills, brick.version,
                                   brick.version > 1 ? common::max_classes : 1, mask, source)) &&
        (!corrects || read_corrections(warp, brick, fills, view, source));
    return is_valid ? errc::ok : errc::corrupt;
  }

  /// Null if none of the brick's values is to be moved aside.
  [[nodiscard]] GAPLESS_INLINE fill_set const* fills_within(brick_state const& brick) const {
    if (work.fills.is_empty() || brick.version == 1) return nullptr;
    bool const has_any = with_real(work.kind, [&]<class Real>(Real) {
      return work.fills.has_any_between(static_cast<Real>(brick.limits.low),
                                        static_cast<Real>(brick.limits.high));
    });
    return has_any ? &work.fills : nullptr;
  }

  template <class Warp>
  GAPLESS_INLINE void finish(Warp warp, brick_state const& brick, fill_set const* fills,
                             tile_view const& view, common::cell_mask const& negatives) const {
    with_format(work.kind, [&]<class Format>(Format format) {
      using bits = typename Format::bits;
      struct kept_value {
        u8* address;
        bits value;
      };
      auto const dequantise = dequantiser<typename Format::real>::of(work.kind, brick);
      warp.template pipeline<4>(
          tile_cells,
          [&](slot at) {
            u8* const address = view.find(at.index());
            return kept_value{address, address != nullptr ? format.read(address) : bits{0}};
          },
          [&](slot at, kept_value const& found) {
            bits const value = dequantise.finished(
                format, found.value, format.is_pointwise() && negatives.test(at.index()), fills);
            if (found.address != nullptr && value != found.value)
              format.write(found.address, value);
          });
    });
  }

  template <class Warp>
  GAPLESS_INLINE bool read_corrections(Warp warp, brick_state const& brick, fill_set const* fills,
                                       tile_view const& view, common::bit_source& source) const {
    return with_format(work.kind, [&]<class Format>(Format format) {
      auto const dequantise = dequantiser<typename Format::real>::of(work.kind, brick);
      return common::read_list(warp, source, 1, [&](u32 cell, u32 at) {
        u8* const address = view.find(cell);
        if (address == nullptr) return;
        format.write(address, dequantise.corrected(format, format.read(address),
                                                   source.peek(at) % 2 != 0, fills));
      });
    });
  }
};

}  // namespace gapless::detail::wavelet
