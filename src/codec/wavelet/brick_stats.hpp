// The encoder's passes that look at a brick before it is transformed. None of this is part of the
// format.
//
// A value is *masked* if it is special (codec/fill_values.hpp), or lies too many steps from the
// brick's origin for the arithmetic. A masked value is inpainted: the transform sees one like its
// neighbours in its place, and a fixup restores it.
#pragma once

#include "codec/common/inpainting.hpp"
#include "codec/common/reductions.hpp"
#include "codec/common/uncoded_tiles.hpp"
#include "codec/wavelet/plan.hpp"
#include "codec/wavelet/tuning.hpp"

namespace gapless::detail::wavelet {

template <class Format>
struct value_classifier {
  using real = typename Format::real;
  using bits = typename Format::bits;

  GAPLESS_INLINE value_classifier(brick_state const& brick, fill_set const& fill_values)
      : origin{Format::widen(static_cast<bits>(brick.scaling.origin))},
        per_step{1 / static_cast<real>(brick.step)},
        fills{fill_values} {}

  [[nodiscard]] GAPLESS_INLINE real steps(bits value) const {
    return (Format::widen(value) - origin) * per_step;
  }

  /// With a step of 0, it masks every value.
  [[nodiscard]] GAPLESS_INLINE bool masks(bits value) const {
    return !(std::fabs(steps(value)) < tuning::farthest_steps<real>) ||
           (has_fills && fills.holds(Format::widen(value)));
  }

  real origin;
  real per_step;
  fill_set fills;
  bool has_fills = !fills.is_empty();
};

/// A pseudo-random position below `count`, which is the same on every device.
GAPLESS_INLINE u32 sample_position(u32 sample, u32 count) {
  return static_cast<u32>((word_checksum(0, sample) >> 32) * count >> 32);
}

/// Sets up each brick's state. Its origin is 0, or the median of a sample if that is far away.
struct start_bricks {
  using memory = no_memory;

  batch_work work;
  brick_batch bricks;
  double bound;
  value_range const* range;  ///< Of which the bound is a fraction, unless null.

  template <class Warp>
  GAPLESS_INLINE void operator()(Warp warp, memory&, u32 work_index) const {
    placed_brick const brick = bricks.place(work_index);
    common::frame_scale const scale =
        common::scale_for(work.type, range != nullptr ? bound_within(*range, bound) : bound);
    u64 const origin = with_float_format(work.type, [&]<class Format>(Format) {
      return origin_of<Format>(warp, brick.values, scale.step);
    });
    warp.for_each(1, [&](u32) {
      work.bricks[work_index] = {.values = brick.values,
                                 .scaling = {origin, 0, 0},
                                 .step = scale.step,
                                 .number = brick.number,
                                 .bound = scale.bound};
    });
  }

  template <class Format, class Warp>
  [[nodiscard]] GAPLESS_INLINE u64 origin_of(Warp warp, volume const& values, double step) const {
    using bits = typename Format::bits;
    constexpr u32 most_tries = 32;
    u32 const* const size = values.extents.size;
    typename Warp::template lanes<u64> samples;
    u32 const valid = warp.ballot([&](u32 lane) {
      for (u32 i = 0; i < most_tries; ++i) {
        u32 const at = sample_position(i * warp_lanes + lane, values.extents.count());
        bits const value =
            load<bits>(values.at(at % size[0], at / size[0] % size[1], at / size[0] / size[1]));
        samples[lane] = value;
        if (!work.fills.is_special(Format::widen(value))) return true;
      }
      return false;
    });
    u64 const median = common::median_of<Format>(warp, samples, valid);
    double const distance = std::fabs(Format::widen(static_cast<bits>(median)));
    return distance < tuning::near_steps * step ? 0 : median;
  }
};

/// Finds the range of a brick's values that are not masked. It puts the others in their tiles' sign
/// masks, so that they are stored exactly.
struct gather_brick_stats {
  using memory = common::cell_mask;

  batch_work work;
  fixup_masks* masks;

  template <class Warp>
  GAPLESS_INLINE void operator()(Warp warp, memory& masked, u32 work_index) const {
    brick_part const part{work_index, work.value_tiles};
    brick_state& brick = work.bricks[part.brick];
    tile_view const view = brick.values.tile(work.dimensions, part.index);
    masked.clear(warp);
    with_float_format(work.type, [&]<class Format>(Format) {
      using bits = typename Format::bits;
      value_classifier<Format> const classifier{brick, work.fills};
      common::extremes_finder<typename Format::real> finder;
      common::read_quads(warp, view, bits{0}, [&](slot at, auto const& values) {
        u32 const held = view.box.is_full() ? 15 : view.box.quad_bits(at.index());
        u32 found = 0;
        GAPLESS_UNROLL
        for (u32 i = 0; i < 4; ++i) {
          found |= classifier.masks(values.of[i]) ? 1U << i : 0;
          if (((held & ~found) >> i & 1) != 0) finder.include(i, Format::widen(values.of[i]));
        }
        masked.set(warp, 4 * at.index(), found & held);
      });
      auto const others = finder.in_warp(warp);
      warp.for_each(others.is_empty() ? 0 : 1,
                    [&](u32) { brick.range.include_atomically(others.low, others.high); });
    });
    if (masked.count(warp) == 0) return;
    warp.each([&](u32 lane) {
      masks[work_index].sign_mask.set_lane(lane, masked.of_lane(lane));
      if (lane == 0) atomic_word::store_max(brick.has_masked, 1);
    });
  }
};

/// Makes an inpainted copy, measured in steps, of each brick that has masked values.
struct inpaint_bricks {
  using memory = common::workspace;

  batch_work work;
  fixup_masks const* masks;
  u8* copies;
  u64 copy_pitch;

  template <class Warp>
  GAPLESS_INLINE void operator()(Warp warp, memory& tile, u32 work_index) const {
    brick_part const part{work_index, work.value_tiles};
    brick_state const& brick = work.bricks[part.brick];
    if (brick.has_masked == 0) return;
    tile_view const from = brick.values.tile(work.dimensions, part.index);
    tile_view const to =
        volume::dense(copies + part.brick * copy_pitch, work.extents, work.real_width())
            .tile(work.dimensions, part.index);
    warp.barrier();
    warp.each(
        [&](u32 lane) { tile.mask.set_lane(lane, masks[work_index].sign_mask.of_lane(lane)); });
    u32 const masked = tile.mask.count(warp);
    if (masked == from.box.count()) return common::write_zeros(warp, work.real_width(), to);
    with_float_format(work.type, [&]<class Format>(Format) {
      copy_tile<Format>(warp, tile, {brick, work.fills}, from, to);
    });
    if (masked == 0) return;
    common::open_holes(warp, tile, from.box);
    if (tile.mask.count(warp) == 0) return;
    common::inpaint(warp, tile, from.box);
    with_real(work.type, [&]<class Real>(Real) {
      warp.for_each(tile_cells, [&](u32 cell) {
        if (tile.mask.test(cell)) store<Real>(to.address(cell), tile.cell(cell));
      });
    });
  }

  /// The workspace gets the same values as floats.
  template <class Format, class Warp>
  static GAPLESS_INLINE void copy_tile(Warp warp, memory& tile,
                                       value_classifier<Format> const& classifier,
                                       tile_view const& from, tile_view const& to) {
    using real = typename Format::real;
    bool const has_quads = common::moves_in_quads<real>(to);
    common::read_held_quads<typename Format::bits>(
        warp, from, [&](slot at, auto const& values, u32 held) {
          common::four<real> steps;
          quad cells{};
          GAPLESS_UNROLL
          for (u32 i = 0; i < 4; ++i) {
            steps.of[i] = classifier.steps(values.of[i]);
            cells[i] = static_cast<float>(steps.of[i]);
          }
          tile.set_at_offset(common::quad_offset(at), cells);
          u8* const address = to.address(4 * at.index());
          if (has_quads) return store(address, steps);
          GAPLESS_UNROLL
          for (u32 i = 0; i < 4; ++i) {
            if ((held >> i & 1) != 0) store(address + i * sizeof(real), steps.of[i]);
          }
        });
  }
};

}  // namespace gapless::detail::wavelet
