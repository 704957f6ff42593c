// The encoder's passes that look at a brick before it is transformed. None of this is part of the
// format.
//
// A value is *masked* if it is special (codec/fill_values.hpp), or lies too many steps from the
// brick's origin for the arithmetic. A masked value is inpainted: the transform sees one like its
// neighbours in its place, and a fixup restores it.
#pragma once

#include "codec/common/inpainting.hpp"
#include "codec/common/range.hpp"
#include "codec/common/reductions.hpp"
#include "codec/common/uncoded_tiles.hpp"
#include "codec/wavelet/plan.hpp"
#include "codec/wavelet/tuning.hpp"

namespace gapless::detail::wavelet {

template <class Format>
struct value_classifier {
  using real = typename Format::real;
  using bits = typename Format::bits;

  GAPLESS_INLINE value_classifier(Format of, real brick_origin, real step,
                                  fill_set const& fill_values)
      : format{of}, origin{brick_origin}, per_step{1 / step}, fills{fill_values} {}

  GAPLESS_INLINE value_classifier(Format of, brick_state const& brick, fill_set const& fill_values)
      : value_classifier{of, of.widen(static_cast<bits>(brick.scaling.origin)),
                         static_cast<real>(brick.step), fill_values} {}

  [[nodiscard]] GAPLESS_INLINE real steps(real value) const {
    return (format.position_of(value) - origin) * per_step;
  }

  /// With a step of 0, it masks every value.
  [[nodiscard]] GAPLESS_INLINE bool masks(real value) const {
    return !(std::fabs(steps(value)) < tuning::farthest_steps<real>) ||
           (has_fills && fills.holds(value));
  }

  Format format;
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
        common::scale_for(work.kind, range != nullptr ? bound_within(*range, bound) : bound);
    u64 const origin = with_format(
        work.kind, [&](auto format) { return origin_of(warp, format, brick.values, scale.step); });
    warp.for_each(1, [&](u32) {
      work.bricks[work_index] = {.values = brick.values,
                                 .scaling = {origin, 0, 0},
                                 .step = scale.step,
                                 .number = brick.number,
                                 .bound = scale.bound,
                                 .needs_copy = work.kind.is_plain() ? 0U : 1U};
    });
  }

  template <class Format, class Warp>
  [[nodiscard]] GAPLESS_INLINE u64 origin_of(Warp warp, Format format, volume const& values,
                                             double step) const {
    using bits = typename Format::bits;
    constexpr u32 most_tries = 32;
    u32 const* const size = values.extents.size;
    typename Warp::template lanes<u64> samples;
    u32 const valid = warp.ballot([&](u32 lane) {
      for (u32 i = 0; i < most_tries; ++i) {
        u32 const at = sample_position(i * warp_lanes + lane, values.extents.count());
        bits const value =
            format.read(values.at(at % size[0], at / size[0] % size[1], at / size[0] / size[1]));
        samples[lane] = value;
        auto const wide = format.widen(value);
        if (is_finite(format.position_of(wide)) && !work.fills.holds(wide)) return true;
      }
      return false;
    });
    u64 const median = common::median_of(warp, format, samples, valid);
    double const distance = std::fabs(format.widen(static_cast<bits>(median)));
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
    with_format(work.kind, [&]<class Format>(Format format) GAPLESS_INLINE_LAMBDA {
      value_classifier const classifier{format, brick, work.fills};
      common::extremes<typename Format::real> others{NAN, NAN};
      if constexpr (Format::is_plain) others = common::all_extremes(warp, format, view);
      if (classifier.masks(others.low) || classifier.masks(others.high) ||
          work.fills.has_any_between(others.low, others.high)) [[unlikely]] {
        others = find_masked(warp, classifier, view, masked);
        if (masked.count(warp) != 0) {
          warp.each([&](u32 lane) {
            masks[work_index].sign_mask.set_lane(lane, masked.of_lane(lane));
            if (lane == 0) atomic_word::store_max(brick.needs_copy, 1);
          });
        }
      }
      warp.for_each(others.is_empty() ? 0 : 1,
                    [&](u32) { brick.range.include_atomically(others.low, others.high); });
    });
  }

  /// Returns the extremes of the other values.
  template <class Warp, class Format>
  static GAPLESS_INLINE auto find_masked(Warp warp, value_classifier<Format> const& classifier,
                                         tile_view const& view, memory& masked) {
    common::extremes_finder<typename Format::real> finder;
    masked.clear(warp);
    common::read_held_quads(
        warp, classifier.format, view, [&](slot at, auto const& values, u32 held) {
          auto const reals = common::widened(classifier.format, values);
          u32 const found =
              common::which_of(reals, [&](auto value) { return classifier.masks(value); });
          finder.include(reals.of, held & ~found);
          masked.set(warp, 4 * at.index(), found & held);
        });
    return finder.in_warp(warp);
  }
};

/// Makes an inpainted copy, measured in steps, of each brick that `needs_copy`.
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
    if (brick.needs_copy == 0) return;
    tile_view const from = brick.values.tile(work.dimensions, part.index);
    tile_view const to =
        volume::dense(copies + part.brick * copy_pitch, work.extents, work.real_width())
            .tile(work.dimensions, part.index);
    warp.barrier();
    warp.each(
        [&](u32 lane) { tile.mask.set_lane(lane, masks[work_index].sign_mask.of_lane(lane)); });
    u32 const masked = tile.mask.count(warp);
    if (masked == from.box.count()) return common::write_zeros(warp, work.real_width(), to);
    with_format(work.kind, [&]<class Format>(Format format) {
      copy_tile<Format>(warp, tile, {format, brick, work.fills}, from, to);
    });
    if (masked == 0) return;
    common::open_holes(warp, tile, from.box);
    if (tile.mask.count(warp) == 0) return;
    common::inpaint(warp, tile, from.box);
    with_real(work.kind, [&]<class Real>(Real) {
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
    common::read_held_quads(
        warp, classifier.format, from, [&](slot at, auto const& values, u32 held) {
          common::four<real> steps;
          quad cells{};
          GAPLESS_UNROLL
          for (u32 i = 0; i < 4; ++i) {
            steps.of[i] = classifier.steps(classifier.format.widen(values.of[i]));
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
