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

/// Values, as steps from an origin.
template <class Real>
struct value_source {
  volume from;
  dtype type;
  u64 origin;
  Real per_step;

  template <class Body>
  GAPLESS_INLINE void with_reader(Body const& body) const {
    with_format_of<Real>(type, [&]<class Format>(Format) {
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

/// The decoder's way from a cell to a value, which the encoder repeats to check each one.
template <class Format>
struct dequantiser {
  using real = typename Format::real;
  using bits = typename Format::bits;

  /// No value is moved aside if `fills` is null.
  GAPLESS_INLINE dequantiser(double frame_step, brick_scaling const& scaling,
                             common::value_limits const& limits, fill_set const* fills)
      : origin{Format::widen(static_cast<bits>(scaling.origin))},
        step{static_cast<real>(frame_step)},
        correction{common::reduced_step(step, scaling.step_reduction)},
        limit{limits, fills} {}

  /// The value has still to be moved aside, which the decoder leaves to the pass of the fixups.
  [[nodiscard]] GAPLESS_INLINE bits operator()(real cell) const {
    return limit.clamped(fma(cell, step, origin));
  }

  /// For a preview of a brick with no limits, where no fixup follows to undo an overshoot at the
  /// end of the dtype's range.
  [[nodiscard]] GAPLESS_INLINE bits saturated(real cell) const {
    return limit.clamped(clamp(fma(cell, step, origin), -Format::largest, Format::largest));
  }

  [[nodiscard]] GAPLESS_INLINE bits corrected(bits value, bool downwards) const {
    real const wide = Format::widen(value);
    return is_finite(wide) ? limit(wide + (downwards ? -correction : correction)) : value;
  }

  real origin;
  real step;
  real correction;
  common::limiter<Format> limit;
};

template <class Real>
struct value_sink {
  /// On an H100, prefetching saves a fifth of the time with this sink, and costs time with the
  /// others.
  static constexpr bool prefetches = true;

  volume to;
  dtype type;
  double step;
  brick_scaling scaling;
  common::value_limits limits;

  template <u32 Rows>
  GAPLESS_INLINE void put(strip const&, strip_place const& place, u32 z,
                          Real const (&cells)[Rows]) const {
    with_format_of<Real>(type, [&]<class Format>(Format) {
      dequantiser<Format> const dequantise{step, scaling, limits, nullptr};
      place.for_each<Rows>(to.kept[2].place_of(z) * to.stride[2],
                           [&](u32 i, u8* address) { store(address, dequantise(cells[i])); });
    });
  }
};

/// Stores no value. It compares each with the original, and sets the masks where a fixup is needed.
/// The masked values are in them already.
template <class Real>
struct checking_sink {
  static constexpr bool prefetches = false;

  volume to;
  batch_work const& work;
  brick_state const& brick;
  double step;
  double bound;
  brick_scaling scaling;
  common::value_limits limits;
  fixup_masks* masks;

  template <u32 Rows>
  GAPLESS_INLINE void put(strip const& cells_at, strip_place const& place, u32 z,
                          Real const (&cells)[Rows]) const {
    with_format_of<Real>(work.type, [&]<class Format>(Format) {
      using bits = typename Format::bits;
      dequantiser<Format> const dequantise{step, scaling, limits,
                                           work.fills.is_empty() ? nullptr : &work.fills};
      auto const limit = static_cast<Real>(bound);
      bits values[Rows];
      GAPLESS_UNROLL
      for (u32 i = 0; i < Rows; ++i) values[i] = dequantise(cells[i]);
      place.for_each<Rows>(z * to.stride[2],
                           [&](u32 i, u8 const* address) { values[i] = load<bits>(address); });
      u32 doubtful = 0;  // A NaN is not, since it is masked.
      GAPLESS_UNROLL
      for (u32 i = 0; i < Rows; ++i) {
        Real const decoded = Format::widen(dequantise(cells[i]));
        bool const misses = std::fabs(Format::widen(values[i]) - decoded) >= limit ||
                            (dequantise.limit.moves_aside() && work.fills.holds(decoded));
        doubtful |= misses ? 1U << i : 0;
      }
      if (doubtful == 0) [[likely]]
        return;

      value_classifier<Format> const classifier{brick, work.fills};
      for (; doubtful != 0; doubtful &= doubtful - 1) {
        u32 const i = countr_zero(doubtful);
        bits const value = picked(values, i);
        if (classifier.masks(value)) continue;
        bits const decoded = dequantise.limit(Format::widen(dequantise(picked(cells, i))));
        if (common::is_within<Format>(value, decoded, limit)) continue;
        bool const is_high = Format::widen(decoded) > Format::widen(value);
        bool const is_correctable =
            common::is_within<Format>(value, dequantise.corrected(decoded, is_high), limit);
        flag(cells_at.x_of(i), cells_at.y_of(i), z, is_correctable, is_high || !is_correctable);
      }
    });
  }

  /// Selects instead of indexing, since a dynamic index would move the array to local memory.
  template <class T, u32 Rows>
  static GAPLESS_INLINE T picked(T const (&array)[Rows], u32 index) {
    T found = array[0];
    GAPLESS_UNROLL
    for (u32 i = 1; i < Rows; ++i) found = i == index ? array[i] : found;
    return found;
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

/// A brick with masked values is read from its inpainted copy (brick_stats.hpp).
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
    value_source<Real> source{batch.in_scratch(part.brick, level.finer.band(0)), dtype_of<Real>, 0,
                              1};
    if (level.is_first && brick.has_masked != 0) {
      source.from = volume::dense(copies + part.brick * copy_pitch, batch.extents, sizeof(Real));
    } else if (level.is_first) {
      source = {brick.values, batch.type, brick.scaling.origin, 1 / static_cast<Real>(brick.step)};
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
    value_sink<Real> sink{
        batch.in_scratch(part.brick, level.finer.band(0)), dtype_of<Real>, 1, {}, {}};
    if (level.is_first) sink = {brick.values, batch.type, brick.step, brick.scaling, brick.limits};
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
    checking_sink<Real> const sink{
        brick.values, batch,         brick,        brick.step,
        brick.bound,  brick.scaling, brick.limits, masks + part.brick * batch.value_tiles};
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
    with_float_format(batch.type, [&]<class Format>(Format) {
      using real = typename Format::real;
      dequantiser<Format> const dequantise{brick.step, brick.scaling, brick.limits, nullptr};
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
        store(to.at(place[0], place[1], place[2]),
              dequantise.saturated(low * static_cast<real>(scale)));
      });
    });
  }
};

}  // namespace gapless::detail::wavelet
