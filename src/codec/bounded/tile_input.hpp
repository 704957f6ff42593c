// What the encoder knows of the tile that it is coding, and its rules for a single value: whether
// it is masked, which integer it gets, and whether what the decoder makes of that may stand for it.
//
// The error bound is checked, never assumed. Each value is dequantised with the decoder's own
// arithmetic, and one that would miss the bound gets a correction or is stored exactly. The check
// leaves out the clamp (common/limits.hpp), whose range is not known until every tile is coded.
#pragma once

#include <limits>

#include "codec/bounded/tile_scaling.hpp"

namespace gapless::detail::bounded {

/// Most tiles take the fast path, which has no origin, low bits or mask. One with special values,
/// or with values far from zero or near a fill value, takes the general path. So does every tile
/// whose format is not plain.
enum class path : u8 { fast, general };

/// A tile, and how it is to be scaled.
struct tile_input {
  tile_view view;
  frame_scale scale;
  fill_set const* fills;

  /// Each value is either kept exactly or put on the frame's grid. So a decoded value codes to
  /// itself, whatever else its tile holds by then.
  bool keeps_grid;

  tile_scaling scaling{};
};

struct encode_workspace : workspace {
  /// With the correction mask, which is `workspace::mask`, this says what each cell needs. A cell
  /// in the correction mask is corrected, downwards if it is in this mask too. A cell that is only
  /// in this mask is stored exactly.
  cell_mask sign_mask;

  /// Each stage copies this from shared memory. Held in registers throughout, it would leave too
  /// few of them for the loads that a GPU needs in flight.
  tile_input input;

  template <class Warp>
  GAPLESS_INLINE void clear_repairs(Warp warp) {
    mask.clear(warp);
    sign_mask.clear(warp);
  }

  template <class Warp>
  GAPLESS_INLINE void set_input(Warp warp, tile_input const& tile) {
    warp.barrier();
    warp.for_each(1, [&](u32) { input = tile; });
  }

  template <class Warp>
  GAPLESS_INLINE void set_scaling(Warp warp, tile_scaling const& scaling) {
    warp.barrier();
    warp.for_each(1, [&](u32) { input.scaling = scaling; });
  }
};

/// A value with its position, which can be costly to find.
template <class Format>
struct placed_value {
  typename Format::bits bits;
  typename Format::real value;
  typename Format::real position;

  GAPLESS_INLINE placed_value(Format format, typename Format::bits given)
      : bits{given}, value{format.widen(given)}, position{format.position_of(value)} {}
};

template <class Format>
struct placed_quad {
  placed_value<Format> of[4];

  GAPLESS_INLINE placed_quad(Format format, four<typename Format::bits> const& values)
      : of{{format, values.of[0]},
           {format, values.of[1]},
           {format, values.of[2]},
           {format, values.of[3]}} {}

  /// A bit for each value that passes test(value, its index).
  template <class Test>
  [[nodiscard]] GAPLESS_INLINE u32 which(Test const& test) const {
    u32 found = 0;
    GAPLESS_UNROLL
    for (u32 i = 0; i < 4; ++i) found |= test(of[i], i) ? 1U << i : 0;
    return found;
  }
};

/// A value is masked if it is special, or its position is too far from the origin to be quantised.
template <class Real>
struct masking_rule {
  fill_set fills;
  Real origin;
  Real reach;
  bool has_fills = !fills.is_empty();

  /// With a step of 0, it masks every value. The reach leaves room for the distance to be measured
  /// from a snapped origin without overflowing.
  template <class Format>
  [[nodiscard]] static GAPLESS_INLINE masking_rule of(Format format, tile_input const& tile,
                                                      u64 origin) {
    constexpr Real farthest_steps = sizeof(Real) == 8 ? Real{0x1p48} : Real{0x1p21};
    constexpr Real farthest = std::numeric_limits<Real>::max() / 2;
    return {*tile.fills, format.widen(static_cast<typename Format::bits>(origin)),
            min(farthest_steps * static_cast<Real>(tile.scale.step), farthest)};
  }

  [[nodiscard]] GAPLESS_INLINE bool reaches(Real position) const {
    return std::fabs(position - origin) < reach;
  }

  /// A bit for each value that is masked.
  template <class Format>
  [[nodiscard]] GAPLESS_INLINE u32 masked(placed_quad<Format> const& values) const {
    u32 const far = values.which([&](auto const& given, u32) { return !reaches(given.position); });
    if (!has_fills) return far;
    return far | values.which([&](auto const& given, u32) { return fills.holds(given.value); });
  }
};

/// The rules of the general path. They agree with the fast path on the tiles that suit that.
template <class Format>
class value_rules {
 public:
  using real = typename Format::real;
  using placed = placed_value<Format>;

  GAPLESS_INLINE value_rules(Format format, tile_input const& tile, bool is_cosine, float steps = 1)
      : format_{format},
        masking_{masking_rule<real>::of(format, tile, tile.scaling.origin)},
        dequantise_{format, tile.scale.step, tile.scaling, !is_cosine, steps},
        inverse_{1 / dequantise_.unit},
        bound_{static_cast<real>(tile.scale.bound)},
        masked_value_{static_cast<typename Format::bits>(tile.scaling.masked_value)},
        inexact_steps_{!tile.keeps_grid          ? static_cast<real>(INFINITY)
                       : dequantise_.origin == 0 ? grid_steps<real>
                                                 : 0} {}

  [[nodiscard]] GAPLESS_INLINE u32 masked(placed_quad<Format> const& values) const {
    return masking_.masked(values);
  }

  /// A bit for each value that would come back wrong, given the cells' counts and which of the
  /// values are masked.
  [[nodiscard]] GAPLESS_INLINE u32 misses(placed_quad<Format> const& values, u32 masked,
                                          real const (&counts)[4]) const {
    u32 const others =
        values.which([&](placed const& given, u32) { return given.bits != masked_value_; });
    real plain[4];
    u32 missed = values.which([&](placed const& given, u32 i) {
      return !accepts_unmoved(given, counts[i], plain[i] = decoded(given, counts[i]));
    });
    if (masking_.has_fills)
      missed |=
          values.which([&](placed const& given, u32 i) { return !accepts_moved(given, plain[i]); });
    return (masked & others) | (~masked & missed);
  }

  [[nodiscard]] GAPLESS_INLINE real in_steps(placed const& given) const {
    return offset(given) * inverse_;
  }

  /// For a value that is not masked.
  [[nodiscard]] GAPLESS_INLINE real nearest_count(placed const& given) const {
    real const steps = in_steps(given);
    real const near = nearest_integer(offset(given), inverse_);
    return std::fabs(steps) < real{0x1p21} ? near : std::rint(steps);
  }

  /// What the decoder makes of the value's cell, before it moves that aside.
  [[nodiscard]] GAPLESS_INLINE real decoded(placed const& given, real count) const {
    return format_.rounded(format_.value_at(dequantise_(count), given.value));
  }

  [[nodiscard]] GAPLESS_INLINE bool accepts(placed const& given, real count) const {
    real const plain = decoded(given, count);
    return accepts_unmoved(given, count, plain) && accepts_moved(given, plain);
  }

 private:
  /// A value that is moved aside must hold unmoved too, since a later frame may have other fill
  /// values.
  [[nodiscard]] GAPLESS_INLINE bool accepts_unmoved(placed const& given, real count,
                                                    real plain) const {
    bool const may_differ = std::fabs(count + dequantise_.shift) < inexact_steps_;
    return (given.value == plain) | (may_differ & format_.is_within(given.value, plain, bound_));
  }

  [[nodiscard]] GAPLESS_INLINE bool accepts_moved(placed const& given, real plain) const {
    return format_.is_within(given.value, masking_.fills.moved_aside(plain), bound_);
  }

  [[nodiscard]] GAPLESS_INLINE real offset(placed const& given) const {
    return fma(-dequantise_.shift, dequantise_.unit, given.position) - dequantise_.origin;
  }

  Format format_;
  masking_rule<real> masking_;
  dequantiser<real> dequantise_;
  real inverse_;
  real bound_;
  typename Format::bits masked_value_;
  real inexact_steps_;  // from this far out there is no grid to keep, so a value must be exact
};

}  // namespace gapless::detail::bounded
