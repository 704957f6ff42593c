// The passes that transform one level, forward (analysis) or inverse (synthesis). lifting.hpp does
// the arithmetic. This file supplies its *sources*, which load a level's cells from the caller's
// array or from scratch, and its *sinks*, which store the results or check them against the bound.
#pragma once

#include "codec/wavelet/brick_stats.hpp"
#include "codec/wavelet/lifting.hpp"

namespace gapless::detail::wavelet {

/// Coefficients as they are.
template <class Real>
struct scratch_source {
  volume from;

  template <class Body>
  GAPLESS_INLINE void with_reader(Body const& body) const {
    body([](u8 const* address) { return load<Real>(address); });
  }
};

/// Values of a plain format, as steps from an origin.
template <class Real>
struct value_source {
  volume from;
  value_kind kind;
  u64 origin;
  Real per_step;

  template <class Body>
  GAPLESS_INLINE void with_reader(Body const& body) const {
    with_plain_format(kind_with_real<Real>{kind}, [&]<class Format>(Format) {
      using bits = typename Format::bits;
      Real const zero = Format::widen(static_cast<bits>(origin));
      body([&](u8 const* address) {
        return (Format::widen(load<bits>(address)) - zero) * per_step;
      });
    });
  }
};

template <class Real>
struct scratch_sink {
  static constexpr bool prefetches = false;

  volume to;

  template <u32 Rows>
  GAPLESS_INLINE void put(strip const&, strip_place const& place, u32 z,
                          Real const (&cells)[Rows]) const {
    place.for_each<Rows>(z * to.stride[2], [&](u32 i, u8* address) { store(address, cells[i]); });
  }
};

/// The decoder's way from a cell to a value, which the encoder repeats to check each one. It holds
/// nothing that depends on the format, so a kernel keeps one set of registers for all of them.
template <class Real>
struct dequantiser {
  Real origin = 0;
  Real step = 1;
  Real correction = 0;
  Real low = -INFINITY;
  Real high = INFINITY;

  [[nodiscard]] static GAPLESS_INLINE dequantiser of(value_kind kind, brick_state const& brick) {
    auto const step = static_cast<Real>(brick.step);
    dequantiser made{0, step, common::reduced_step(step, brick.scaling.step_reduction),
                     static_cast<Real>(brick.limits.low) + 0,
                     static_cast<Real>(brick.limits.high) + 0};
    with_format(kind_with_real<Real>{kind}, [&]<class Format>(Format format) {
      made.origin = format.widen(static_cast<typename Format::bits>(brick.scaling.origin));
    });
    return made;
  }

  /// What the inverse transform stores. Under a pointwise bound, or where a value may have to be
  /// moved aside, the pass of the fixups *finishes* it.
  template <class Format>
  [[nodiscard]] GAPLESS_INLINE typename Format::bits operator()(Format format, Real cell) const {
    Real const position = fma(cell, step, origin);
    return format.narrow(format.is_pointwise() ? format.value_at(position, 1)
                                               : clamp(position, low, high));
  }

  /// Gives a stored value the sign that it lacks under a pointwise bound, and limits it. No value
  /// is moved aside if `fills` is null.
  template <class Format, class Bits>
  [[nodiscard]] GAPLESS_INLINE Bits finished(Format format, Bits stored, bool is_negative,
                                             fill_set const* fills) const {
    Real const value = format.widen(stored);
    return common::limiter{format, low, high,
                           fills}(format.is_pointwise() && is_negative ? -value : value);
  }

  template <class Format, class Bits>
  [[nodiscard]] GAPLESS_INLINE Bits corrected(Format format, Bits value, bool downwards,
                                              fill_set const* fills) const {
    Real const wide = format.widen(value);
    if (!is_finite(wide)) return value;
    return common::limiter{format, low, high,
                           fills}(format.moved_by(wide, downwards ? -correction : correction));
  }
};

template <class Real>
struct value_sink {
  /// On an H100, prefetching saves a fifth of the time with this sink, and costs time with the
  /// others.
  static constexpr bool prefetches = true;

  volume to;
  value_kind kind;
  dequantiser<Real> dequantise;

  template <u32 Rows>
  GAPLESS_INLINE void put(strip const&, strip_place const& place, u32 z,
                          Real const (&cells)[Rows]) const {
    with_format(kind_with_real<Real>{kind}, [&](auto format) {
      place.for_each<Rows>(to.kept[2].place_of(z) * to.stride[2], [&](u32 i, u8* address) {
        format.write(address, dequantise(format, cells[i]));
      });
    });
  }
};

/// Stores no value. It compares each with the original, and sets the masks where a fixup is needed.
///
/// The masked values are in the masks already. They lie outside the brick's limits, unless a fill
/// value lies inside them or the bound is pointwise.
template <class Real>
struct checking_sink {
  static constexpr bool prefetches = false;

  volume to;
  batch_work const& work;
  dequantiser<Real> dequantise;
  Real bound;
  bool has_fills;  ///< Within the limits.
  fixup_masks* masks;

  template <u32 Rows>
  GAPLESS_INLINE void put(strip const& cells_at, strip_place const& place, u32 z,
                          Real const (&cells)[Rows]) const {
    with_format(kind_with_real<Real>{work.kind}, [&]<class Format>(Format format) {
      typename Format::bits values[Rows] = {};
      place.for_each<Rows>(z * to.stride[2],
                           [&](u32 i, u8 const* address) { values[i] = format.read(address); });
      u32 doubtful = 0;
      GAPLESS_UNROLL
      for (u32 i = 0; i < Rows; ++i)
        doubtful |= may_miss(format, format.widen(values[i]), cells[i]) ? 1U << i : 0;
      if (has_fills) [[unlikely]] {
        GAPLESS_UNROLL
        for (u32 i = 0; i < Rows; ++i) doubtful |= gives_a_fill(format, cells[i]) ? 1U << i : 0;
      }
      for (doubtful &= place.kept; doubtful != 0; doubtful &= doubtful - 1) {
        u32 const i = countr_zero(doubtful);
        check(format, format.widen(picked<Rows>(values, i)), picked<Rows>(cells, i),
              cells_at.x_of(i), cells_at.y_of(i), z);
      }
    });
  }

  template <class Format>
  [[nodiscard]] GAPLESS_INLINE bool may_miss(Format format, Real value, Real cell) const {
    Real const decoded = format.widen(dequantise(format, cell));
    bool const is_pointwise = format.is_pointwise();
    bool const is_far = is_pointwise | (std::fabs(value - decoded) >= bound);
    return is_far & (value >= dequantise.low) & (value <= dequantise.high);
  }

  template <class Format>
  [[nodiscard]] GAPLESS_INLINE bool gives_a_fill(Format format, Real cell) const {
    return work.fills.holds(format.widen(dequantise(format, cell)));
  }

  template <class Format>
  GAPLESS_INLINE void check(Format format, Real value, Real cell, u32 x, u32 y, u32 z) const {
    auto const holds = [&](auto candidate) {
      return format.is_within(value, format.widen(candidate), bound);
    };
    fill_set const* const fills = has_fills ? &work.fills : nullptr;
    auto decoded = dequantise(format, cell);
    if (has_fills || format.is_pointwise()) {
      if (value_classifier{format, dequantise.origin, dequantise.step, work.fills}.masks(value))
        return;
      decoded = dequantise.finished(format, decoded, value < 0, fills);
      if (holds(decoded)) return;
    }
    bool const is_high = format.is_above(format.widen(decoded), value);
    bool const is_correctable = holds(dequantise.corrected(format, decoded, is_high, fills));
    flag(x, y, z, is_correctable, is_high || !is_correctable);
  }

  GAPLESS_INLINE void flag(u32 x, u32 y, u32 z, bool is_corrected, bool has_sign) const {
    u32 const bits = common::edge_bits_for(work.dimensions);
    box const tiles = work.extents.coarser(bits);
    fixup_masks& tile_masks =
        masks[((z >> bits) * tiles.size[1] + (y >> bits)) * tiles.size[0] + (x >> bits)];
    u32 const within = low_bits(bits);
    u32 const cell = ((z & within) << bits | (y & within)) << bits | (x & within);
    auto const set = [&](common::cell_mask& into) {
      atomic_word::set_bits(reinterpret_cast<u32*>(into.bytes)[cell / 32], 1U << cell % 32);
    };
    if (is_corrected) set(tile_masks.correction_mask);
    if (has_sign) set(tile_masks.sign_mask);
  }
};

/// One level of every brick. `finer` is the level before it, unless it is the first.
struct level_work {
  batch_work batch;
  window_grid windows;
  scratch_box array;
  scratch_box finer;
  bool is_first;
};

/// Splits the windows along z until every resident block has one, and no further, since each split
/// adds a halo.
template <class Real>
level_work level_of(batch_work const& batch, pyramid const& shape, u32 level,
                    u32 concurrent_blocks) {
  box const extents = shape.levels[level].extents;
  window_grid windows{extents, batch.dimensions == 1, window_strips * strip_rows<Real>,
                      extents.size[2]};
  u32 const cuts = max(concurrent_blocks / (batch.count * windows.count()), 1);
  windows.planes = round_up(ceil_div(extents.size[2], cuts), 2);
  return {batch, windows, shape.levels[level], shape.levels[max(level, 1) - 1], level == 0};
}

template <direction Way, class Real, class Block, class Source, class Sink>
GAPLESS_INLINE void walk(Block block, window_memory<Real>& memory, window const& area,
                         Source const& source, Sink const& sink) {
  window_walk<Way, Real, Source, Sink>{memory, area, source, sink}.run(block);
}

/// A brick that `needs_copy` is read from its inpainted copy (brick_stats.hpp).
template <class Real>
struct analyse_level {
  using memory = window_memory<Real>;

  level_work level;
  u8* copies;
  u64 copy_pitch;

  template <class Block>
  GAPLESS_INLINE void operator()(Block block, memory& shared, u32 work_index) const {
    brick_part const part{work_index, level.windows.count()};
    batch_work const& batch = level.batch;
    brick_state const& brick = batch.bricks[part.brick];
    value_source<Real> source{batch.in_scratch(part.brick, level.finer.band(0)), kind_of<Real>(), 0,
                              1};
    if (level.is_first && brick.needs_copy != 0) {
      source.from = volume::dense(copies + part.brick * copy_pitch, batch.extents, sizeof(Real));
    } else if (level.is_first) {
      source = {brick.values, batch.kind, brick.scaling.origin, 1 / static_cast<Real>(brick.step)};
    }
    walk<direction::forward>(block, shared, level.windows.at(part.index), source,
                             scratch_sink<Real>{batch.in_scratch(part.brick, level.array)});
  }
};

/// Level 0 writes to the caller's array, and every other level to scratch.
template <class Real>
struct synthesise_level {
  using memory = window_memory<Real>;

  level_work level;

  template <class Block>
  GAPLESS_INLINE void operator()(Block block, memory& shared, u32 work_index) const {
    brick_part const part{work_index, level.windows.count()};
    batch_work const& batch = level.batch;
    brick_state const& brick = batch.bricks[part.brick];
    if (brick.is_skipped) return;
    value_sink<Real> sink{batch.in_scratch(part.brick, level.finer.band(0)), kind_of<Real>(), {}};
    if (level.is_first) sink = {brick.values, batch.kind, dequantiser<Real>::of(batch.kind, brick)};
    walk<direction::inverse>(block, shared, level.windows.at(part.index),
                             scratch_source<Real>{batch.in_scratch(part.brick, level.array)}, sink);
  }
};

/// The encoder's inverse of level 0, which checks the values instead of storing them.
template <class Real>
struct check_values {
  using memory = window_memory<Real>;

  level_work level;
  fixup_masks* masks;

  template <class Block>
  GAPLESS_INLINE void operator()(Block block, memory& shared, u32 work_index) const {
    brick_part const part{work_index, level.windows.count()};
    batch_work const& batch = level.batch;
    brick_state const& brick = batch.bricks[part.brick];
    if (brick.range.is_empty()) return;  // Every value is masked.
    auto const dequantise = dequantiser<Real>::of(batch.kind, brick);
    checking_sink<Real> const sink{brick.values,
                                   batch,
                                   dequantise,
                                   static_cast<Real>(brick.bound),
                                   batch.fills.has_any_between(dequantise.low, dequantise.high),
                                   masks + part.brick * batch.value_tiles};
    walk<direction::inverse>(block, shared, level.windows.at(part.index),
                             scratch_source<Real>{batch.in_scratch(part.brick, level.array)}, sink);
  }
};

/// Writes a preview: the kept values, scaled from the input of level `depth`.
struct emit_preview {
  using memory = no_memory;
  static constexpr u32 item_values = 1024;

  batch_work batch;
  scratch_box lows;
  double scale;
  u32 depth;

  [[nodiscard]] constexpr u32 items_per_brick() const {
    return ceil_div(lows.extents.count(), item_values);
  }

  template <class Warp>
  GAPLESS_INLINE void operator()(Warp warp, memory&, u32 work_index) const {
    brick_part const part{work_index, items_per_brick()};
    brick_state const& brick = batch.bricks[part.brick];
    volume const to = brick.values;
    u32 const first = part.index * item_values;
    if (brick.is_skipped || first >= to.kept_count()) return;
    volume const from = batch.in_scratch(part.brick, lows);
    with_format(batch.kind, [&]<class Format>(Format format) {
      using real = typename Format::real;
      auto dequantise = dequantiser<real>::of(batch.kind, brick);
      if constexpr (Format::is_plain) {  // Version 1 has no limits, and no fixup will undo an
                                         // overflow.
        dequantise.low = max(dequantise.low, -Format::largest);
        dequantise.high = min(dequantise.high, Format::largest);
      }
      warp.for_each(min(to.kept_count() - first, item_values), [&](u32 i) {
        u32 place[3];
        u32 source[3];
        u32 rest = first + i;
        GAPLESS_UNROLL
        for (u32 axis = 0; axis < 3; ++axis) {
          place[axis] = rest % to.kept[axis].count();
          rest /= to.kept[axis].count();
          source[axis] = (to.kept[axis].first + place[axis] * to.kept[axis].step) >> depth;
        }
        real const low = load<real>(from.at(source[0], source[1], source[2]));
        format.write(to.at(place[0], place[1], place[2]),
                     dequantise(format, low * static_cast<real>(scale)));
      });
    });
  }
};

}  // namespace gapless::detail::wavelet
