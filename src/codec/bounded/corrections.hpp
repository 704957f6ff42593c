// The encoder's last pass over a tile's values, which finds those that would come back wrong.
//
// In a cosine tile, a *correction* moves a value by one step. In a Lorenzo tile a value misses only
// through rounding to the dtype, which happens where it lies halfway between two multiples of the
// step. There a correction moves it by half a step, and must restore it exactly. A value that no
// correction mends is stored exactly.
#pragma once

#include "codec/bounded/tile_input.hpp"

namespace gapless::detail::bounded {

/// How a value is mended, as its bits in the correction mask and in the sign mask.
enum class repair : u8 { none = 0, up = 1, exact = 2, down = 3 };

/// The repairs of a quad's values.
struct quad_repairs {
  u32 correction_bits = 0;
  u32 sign_bits = 0;

  GAPLESS_INLINE void add(u32 i, repair needed) {
    correction_bits |= static_cast<u32>(needed) % 2 << i;
    sign_bits |= static_cast<u32>(needed) / 2 << i;
  }

  template <class Warp>
  GAPLESS_INLINE void record(Warp warp, encode_workspace& work, u32 index) const {
    work.mask.set(warp, 4 * index, correction_bits);
    work.sign_mask.set(warp, 4 * index, sign_bits);
  }
};

/// For a cosine tile on the fast path, which has no origin and is far from any fill value. Outside
/// the box its cells are 0, so a value of 0 holds there.
///
/// Few quads fail, but in most iterations some lane's does. To avoid divergence, the pass only
/// notes them, and a second loop deals with them.
template <class Warp, class Format>
GAPLESS_INLINE void check_fast(Warp warp, Format format, encode_workspace& work, u32 step_index) {
  using real = typename Format::real;
  using bits = typename Format::bits;
  tile_input const tile = work.input;
  real const unit =
      dequantiser<real>{format, tile.scale.step, tile.scaling, false, step_multiplier(step_index)}
          .unit;
  auto const bound = static_cast<real>(tile.scale.bound);
  auto const holds = [&](bits value, float cell) {
    return format.is_within(format.widen(value), format.rounded(cell * unit), bound);
  };

  typename Warp::template lanes<u32> failed{};  // a bit for each of the lane's 32 quads
  read_quads(warp, format, tile.view, 0, [&](slot at, four<bits> const& values) {
    quad const cells = work.at_offset(quad_offset(at));
    bool all_hold = true;
    if constexpr (sizeof values == sizeof cells) {  // in one of a CPU's vectors
      all_hold = all_below(abs(bit_cast<quad>(values) - cells * unit), bound);
    } else {
      GAPLESS_UNROLL
      for (u32 i = 0; i < 4; ++i) all_hold &= holds(values.of[i], cells[i]);
    }
    failed[at.lane] |= all_hold ? 0 : 1U << (at.batch + at.row) / warp_lanes;
  });
  if (warp.ballot([&](u32 lane) { return failed[lane] != 0; }) == 0) return;

  float const correction = correction_magnitude(step_index);
  quad_reader const reader{format, tile.view};
  warp.each([&](u32 lane) {
    for (u32 rest = failed[lane]; rest != 0; rest &= rest - 1) {
      slot const at{0, countr_zero(rest) * warp_lanes, lane};
      four<bits> const values = reader(at);
      quad const cells = work.at_offset(quad_offset(at.index()));
      quad_repairs repairs;
      GAPLESS_UNROLL
      for (u32 i = 0; i < 4; ++i) {
        bool const is_high = format.rounded(cells[i] * unit) > format.widen(values.of[i]);
        bool const is_mended = holds(values.of[i], cells[i] + (is_high ? -correction : correction));
        repair const needed = !is_mended ? repair::exact : is_high ? repair::down : repair::up;
        repairs.add(i, holds(values.of[i], cells[i]) ? repair::none : needed);
      }
      repairs.record(warp, work, at.index());
    }
  });
}

/// For a tile on the general path. A cosine tile's cells hold the output of the inverse transform.
template <class Warp, class Format>
GAPLESS_INLINE void check_general(Warp warp, Format format, encode_workspace& work, bool is_cosine,
                                  u32 step_index) {
  using real = typename Format::real;
  tile_input const tile = work.input;
  value_rules const rules{format, tile, is_cosine, is_cosine ? step_multiplier(step_index) : 1};
  float const correction = is_cosine ? correction_magnitude(step_index) : lorenzo_correction;
  auto const repair_for = [&](placed_value<Format> const& given, real count) {
    bool const is_high = format.is_above(rules.decoded(given, count), given.value);
    float const change = is_high ? -correction : correction;
    bool const is_mended = is_cosine ? rules.accepts(given, static_cast<float>(count) + change)
                                     : rules.decoded(given, count + change) == given.value;
    return !is_mended ? repair::exact : is_high ? repair::down : repair::up;
  };

  read_held_quads(warp, format, tile.view, [&](slot at, auto const& values, u32 held) {
    placed_quad const given{format, values};
    quad const cells = work.at_offset(quad_offset(at));
    real counts[4] = {cells[0], cells[1], cells[2], cells[3]};
    if (!is_cosine) {
      GAPLESS_UNROLL
      for (u32 i = 0; i < 4; ++i) counts[i] = rules.nearest_count(given.of[i]);
    }
    u32 const masked = rules.masked(given);
    u32 const missed = rules.misses(given, masked, counts) & held;
    if (missed == 0) return;
    quad_repairs repairs{.sign_bits = missed & masked};
    for (u32 rest = missed & ~masked; rest != 0; rest &= rest - 1) {
      u32 const i = countr_zero(rest);
      repairs.add(i, repair_for({format, picked<4>(values.of, i)}, picked<4>(counts, i)));
    }
    repairs.record(warp, work, at.index());
  });
}

/// Whether a Lorenzo tile stays on the fast path if some of its values miss. In a wider dtype none
/// should.
constexpr bool may_miss_on_fast_path(u32 width) { return width == 2; }

/// For a value of such a tile, given its nearest `count` of `unit`s.
template <class Format, class Real>
GAPLESS_INLINE repair fast_lorenzo_repair(Format format, Real value, Real count, Real unit,
                                          Real bound) {
  Real const decoded = format.rounded(count * unit);
  bool const is_high = format.is_above(decoded, value);
  Real const corrected = count + (is_high ? -lorenzo_correction : lorenzo_correction);
  return format.is_within(value, decoded, bound)     ? repair::none
         : format.rounded(corrected * unit) != value ? repair::exact
         : is_high                                   ? repair::down
                                                     : repair::up;
}

/// Sets the correction mask and the sign mask. A Lorenzo tile on the fast path has set them as it
/// was loaded.
template <class Warp, class Kind>
GAPLESS_INLINE void find_corrections(Warp warp, Kind kind, encode_workspace& work, path way,
                                     bool is_cosine, u32 step_index) {
  if (way == path::fast && !is_cosine) return;
  work.clear_repairs(warp);
  if (way == path::fast) {
    with_plain_format(kind, [&](auto format) { check_fast(warp, format, work, step_index); });
  } else {
    with_format(kind,
                [&](auto format) { check_general(warp, format, work, is_cosine, step_index); });
  }
}

}  // namespace gapless::detail::bounded
