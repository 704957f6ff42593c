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

/// `cell` is the output of the inverse transform, which a Lorenzo tile does not need.
template <class Format>
class value_checker {
 public:
  using real = typename Format::real;
  using bits = typename Format::bits;

  GAPLESS_INLINE value_checker(tile_input const& tile, bool is_cosine, u32 step_index)
      : rules_{tile, is_cosine, is_cosine ? step_multiplier(step_index) : 1},
        correction_{is_cosine ? correction_magnitude(step_index) : lorenzo_correction},
        masked_value_{static_cast<bits>(tile.scaling.masked_value)},
        is_cosine_{is_cosine} {}

  [[nodiscard]] GAPLESS_INLINE bool holds(bits value, float cell) const {
    return rules_.masks(value) ? value == masked_value_
                               : rules_.accepts(value, count_of(value, cell));
  }

  [[nodiscard]] GAPLESS_INLINE repair repair_for(bits value, float cell) const {
    if (holds(value, cell)) return repair::none;
    if (rules_.masks(value)) return repair::exact;
    real const count = count_of(value, cell);
    bool const is_high = Format::widen(rules_.decoded(count)) > Format::widen(value);
    float const change = is_high ? -correction_ : correction_;
    bool const is_mended =
        is_cosine_ ? rules_.accepts(value, cell + change) : rules_.decoded(count + change) == value;
    return !is_mended ? repair::exact : is_high ? repair::down : repair::up;
  }

 private:
  [[nodiscard]] GAPLESS_INLINE real count_of(bits value, float cell) const {
    return is_cosine_ ? real{cell} : rules_.nearest_count(value);
  }

  value_rules<Format> rules_;
  float correction_;
  bits masked_value_;
  bool is_cosine_;
};

/// The test of a cosine tile on the fast path, which has no origin and is far from any fill value.
template <class Format>
GAPLESS_INLINE bool all_within(four<typename Format::bits> const& values, quad const& cells,
                               typename Format::real unit, typename Format::real bound) {
  if constexpr (sizeof values == sizeof cells) {  // in one of a CPU's vectors
    return all_below(abs(bit_cast<quad>(values) - cells * unit), bound);
  } else {
    bool all_hold = true;
    GAPLESS_UNROLL
    for (u32 i = 0; i < 4; ++i)
      all_hold &= is_within<Format>(values.of[i], Format::narrow(cells[i] * unit), bound);
    return all_hold;
  }
}

/// Sets the correction mask and the sign mask, which are clear.
///
/// Few quads fail, but in most iterations some lane's does. To avoid divergence, the pass only
/// notes them, and a second loop deals with them.
template <class Format, class Warp>
GAPLESS_INLINE void find_corrections(Warp warp, encode_workspace& work, bool is_cosine,
                                     u32 step_index) {
  using real = typename Format::real;
  using bits = typename Format::bits;
  tile_input const tile = work.input;
  typename Warp::template lanes<u32> failed{};  // a bit for each of the lane's 32 quads
  auto const note = [&](slot at, bool holds) {
    failed[at.lane] |= holds ? 0 : 1U << (at.batch + at.row) / warp_lanes;
  };
  bool const is_fast = is_cosine && !tile.is_general;
  if (is_fast) {
    real const unit =
        dequantiser<Format>{tile.scale.step, tile.scaling, false, step_multiplier(step_index)}.unit;
    read_quads(warp, tile.view, bits{0}, [&](slot at, four<bits> const& values) {
      note(at, all_within<Format>(values, work.at_offset(quad_offset(at)), unit,
                                  static_cast<real>(tile.scale.bound)));
    });
    if (warp.ballot([&](u32 lane) { return failed[lane] != 0; }) == 0) return;
  }
  value_checker<Format> const checker{tile, is_cosine, step_index};
  if (!is_fast) {
    read_held_quads<bits>(warp, tile.view, [&](slot at, four<bits> const& values, u32 held) {
      quad const cells = work.at_offset(quad_offset(at));
      bool all_hold = true;
      GAPLESS_UNROLL
      for (u32 i = 0; i < 4; ++i) all_hold &= checker.holds(values.of[i], cells[i]);
      note(at, all_hold || held == 0);
    });
  }

  warp.each([&](u32 lane) {
    for (u32 rest = failed[lane]; rest != 0; rest &= rest - 1) {
      u32 const index = countr_zero(rest) * warp_lanes + lane;
      four<bits> const values = gather_quad(tile.view, index, bits{0});
      quad const cells = work.at_offset(quad_offset(index));
      u32 correction_bits = 0;
      u32 sign_bits = 0;
      GAPLESS_UNROLL
      for (u32 i = 0; i < 4; ++i) {
        auto const needed = static_cast<u32>(checker.repair_for(values.of[i], cells[i]));
        correction_bits |= needed % 2 << i;
        sign_bits |= needed / 2 << i;
      }
      u32 const held = tile.view.box.quad_bits(index);
      work.mask.set(warp, 4 * index, correction_bits & held);
      work.sign_mask.set(warp, 4 * index, sign_bits & held);
    }
  });
}

}  // namespace gapless::detail::bounded
