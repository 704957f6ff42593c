// The passes that code the tiles of a brick's subbands, one tile per warp. A tile may take the DCT
// along some axes (band_choices.hpp), and is then quantised and coded with tANS (common/tans.hpp).
//
//   payload := axes       a bit for each axis: whether the tile has the DCT along it
//              low bits   with no DCT: a flag, a count, and that many low bits of each integer
//              is_tall    in a 2-D tile with no DCT along x: the shape of its groups
//              integers   without their low bits
//
// The encoder overwrites the coefficients in scratch with exactly what the decoder will compute, so
// that it can run the inverse transform and check the bound.
#pragma once

#include "codec/common/quantiser.hpp"
#include "codec/common/reductions.hpp"
#include "codec/common/tans.hpp"
#include "codec/common/uncoded_tiles.hpp"
#include "codec/wavelet/band_choices.hpp"
#include "codec/wavelet/index.hpp"

namespace gapless::detail::wavelet {

/// A tile of a band.
struct band_tile {
  GAPLESS_INLINE band_tile(batch_work const& work, band_list const& bands, brick_part const& part) {
    band const& tile_band = bands.holding(part.index);
    u32 const index = part.index - tile_band.first_tile;
    view = work.in_scratch(part.brick, tile_band.place).tile(work.dimensions, index);
    unit = work.bricks[part.brick].scaling.unit() * tile_band.unit;
    slot_at =
        tile_band.slots_at + view.values_before * tile_band.slot_width + index * slot_margin_bytes;
    slot_bytes = min(view.box.count() * tile_band.slot_width + slot_margin_bytes, 0xFFFC);
  }

  /// Whether a payload with these transformed `axes` has the field `is_tall`.
  [[nodiscard]] GAPLESS_INLINE bool may_be_tall(u32 axes) const {
    return view.box.dimensions == 2 && axes % 2 == 0;
  }

  tile_view view;
  float unit;
  u64 slot_at;  ///< Within its brick's slots.
  u32 slot_bytes;
};

/// Writes the workspace's integers out as coefficients.
template <class Real, class Warp>
GAPLESS_INLINE void write_coefficients(Warp warp, common::workspace const& cells,
                                       band_tile const& tile) {
  common::write_cells<4>(warp, cells, tile.view,
                         [unit = Real{tile.unit}](u32, Real whole) { return whole * unit; });
}

struct encode_bands {
  using memory = common::workspace;
  using table = common::encode_table;

  /// The workspace's floats hold integers of this many bits with room to round.
  static constexpr u32 high_bits = 22;

  batch_work work;
  band_list bands;
  u8* slots;
  u64 slots_pitch;
  u16* sizes;

  template <class Warp>
  GAPLESS_INLINE void operator()(Warp warp, memory& cells, pass_tables<table> const& tables,
                                 u32 work_index) const {
    brick_part const part{work_index, work.band_tiles};
    band_tile const tile{work, bands, part};
    float const peak = with_real(work.kind, [&]<class Real>(Real) GAPLESS_INLINE_LAMBDA {
      return load_coefficients<Real>(warp, cells, tile);
    });
    if (peak < tuning::least_peak) return common::write_zeros(warp, work.real_width(), tile.view);

    u8* const slot = slots + part.brick * slots_pitch + tile.slot_at;
    assume_global(slot);
    common::bit_sink<Warp> sink{slot, tile.slot_bytes};
    u32 const low = max(bit_width(static_cast<u64>(peak)), high_bits) - high_bits;
    common::tile_box const& box = tile.view.box;
    u32 const axes = peak < tuning::most_cosine_units ? choose_axes(warp, cells, box) : 0;
    sink.append(axes, work.dimensions);
    if (axes == 0) sink.append(low != 0 ? 1 | low << 1 : 0, low != 0 ? 1 + low_bits_field : 1);
    if (low != 0) [[unlikely]]
      with_real(work.kind,
                [&]<class Real>(Real) { split_low_bits<Real>(warp, cells, tile, low, sink); });
    common::transform<true>(warp, cells, box, tables.cosines, 16, axes);
    common::integer_context integers{box, axes % 2 != 0};
    if (tile.may_be_tall(axes)) {
      integers.has_other_shape = common::prefers_other_groups(warp, cells, integers);
      sink.append(integers.has_other_shape ? 1 : 0, 1);
    }
    u32 const tail_shape =
        low == 0 ? common::quantise<common::tuning::rounding>(warp, cells, integers, 1)
                 : common::quantise<void>(warp, cells, integers, 1);
    u32 const active =
        common::write_integers(warp, cells, integers, tables.coders, tail_shape, sink);
    warp.barrier();
    if (low == 0) {
      common::transform<false>(warp, cells, box, tables.cosines, 16, active != 0 ? axes : 0);
      with_real(work.kind, [&]<class Real>(Real) GAPLESS_INLINE_LAMBDA {
        write_coefficients<Real>(warp, cells, tile);
      });
    }
    if (active == 0 && low == 0) return;

    // A payload that outgrows its slot makes `size_pages` store the whole brick raw.
    constexpr u64 beyond_any_brick = u64{1} << 40;
    warp.for_each(1, [&](u32) {
      sizes[part.brick * work.layout.pages * page_payloads + part.index] =
          static_cast<u16>(sink.bytes());
      atomic_word::add(work.bricks[part.brick].bytes,
                       sink.fits() ? 2 + sink.bytes() : beyond_any_brick);
    });
  }

  /// Fills the workspace with the coefficients in units, and returns the largest magnitude.
  template <class Real, class Warp>
  static GAPLESS_INLINE float load_coefficients(Warp warp, memory& cells, band_tile const& tile) {
    Real const per_unit = 1 / Real{tile.unit};
    quad magnitudes{};
    common::stage_quads(warp, cells, tile.view, Real{0});
    common::read_staged_quads(warp, cells, tile.view, Real{0}, [&](slot at, auto const& values) {
      auto const scaled = [&](u32 i) { return static_cast<float>(values.of[i] * per_unit); };
      quad const in_units{scaled(0), scaled(1), scaled(2), scaled(3)};
      cells.set_at_offset(common::quad_offset(at), in_units);
      magnitudes = max_each(magnitudes, abs(in_units));
    });
    return common::largest_in_warp(
        warp, max(max(magnitudes[0], magnitudes[1]), max(magnitudes[2], magnitudes[3])));
  }

  /// Rounds large coefficients, writes their low bits, and leaves the rest in the workspace.
  template <class Real, class Warp>
  static GAPLESS_INLINE void split_low_bits(Warp warp, memory& cells, band_tile const& tile,
                                            u32 low, common::bit_sink<Warp>& sink) {
    u32 const lows_at = sink.reserve(tile.view.box.count() * low);
    Real const per_unit = 1 / Real{tile.unit};
    common::read_one_by_one<Real>(warp, tile.view, [&](u32 cell, Real value) {
      auto const whole = static_cast<i64>(std::rint(value * per_unit));
      cells.set_cell(cell, static_cast<float>(whole >> low));
      store(tile.view.address(cell), static_cast<Real>(whole) * Real{tile.unit});
      if (sink.fits())
        sink.put_value(lows_at + tile.view.box.ordinal(cell) * low, whole & ((u64{1} << low) - 1));
    });
  }
};

struct decode_bands {
  using memory = common::workspace;
  using table = common::decode_table;

  batch_work work;
  band_list bands;
  u32 tiles;  ///< Of each brick. A preview needs only the first few.

  template <class Warp>
  GAPLESS_INLINE errc operator()(Warp warp, memory& cells, pass_tables<table> const& tables,
                                 u32 work_index) const {
    brick_part const part{work_index, tiles};
    brick_state const& brick = work.bricks[part.brick];
    if (brick.is_skipped) return errc::ok;
    found_payload const payload = find_payload(warp, work, brick, part.index);
    band_tile const tile{work, bands, part};
    if (!payload.is_valid) return errc::corrupt;
    if (payload.bytes == 0) {
      common::write_zeros(warp, work.real_width(), tile.view);
      return errc::ok;
    }
    return read(warp, cells, tables, tile, payload) ? errc::ok : errc::corrupt;
  }

  template <class Warp>
  GAPLESS_INLINE bool read(Warp warp, memory& cells, pass_tables<table> const& tables,
                           band_tile const& tile, found_payload const& payload) const {
    warp.prefetch_l1(payload.data, payload.bytes);
    common::bit_source source{payload.data, payload.bytes};
    u32 const axes = source.take(work.dimensions);
    u32 const low = axes == 0 && source.take(1) != 0 ? source.take(low_bits_field) : 0;
    u32 const lows_at = source.skip(tile.view.box.count() * low);
    common::integer_context const integers{tile.view.box, axes % 2 != 0,
                                           tile.may_be_tall(axes) && source.take(1) != 0};
    u32 active = 0;
    if (low > most_low_bits ||
        !common::read_integers(warp, cells, integers, tables.coders, source, active) ||
        source.has_overrun()) {
      return false;
    }
    common::transform<false>(warp, cells, tile.view.box, tables.cosines, 16, axes);
    with_real(work.kind, [&]<class Real>(Real) GAPLESS_INLINE_LAMBDA {
      if (low == 0) return write_coefficients<Real>(warp, cells, tile);
      common::write_one_by_one(warp, fixed_width<Real>{}, tile.view, [&](u32 cell) {
        u64 const bits = source.peek_value<u64>(lows_at + tile.view.box.ordinal(cell) * low);
        u64 const high = static_cast<i64>(cells.cell(cell));
        auto const whole = static_cast<i64>(high << low | (bits & ((u64{1} << low) - 1)));
        return static_cast<Real>(whole) * Real{tile.unit};
      });
    });
    return true;
  }
};

}  // namespace gapless::detail::wavelet
