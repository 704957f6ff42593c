// What the encoder knows of the tile that it is coding, and its rules for a single value: whether
// it is masked, which integer it gets, and whether what the decoder makes of that may stand for it.
//
// The error bound is checked, never assumed. Each value is dequantised with the decoder's own
// arithmetic, and one that would miss the bound gets a correction or is stored exactly. The check
// leaves out the clamp (common/limits.hpp), whose range is not known until every tile is coded.
#pragma once

#include "codec/bounded/tile_scaling.hpp"

namespace gapless::detail::bounded {

/// A tile, and how it is to be scaled.
struct tile_input {
  tile_view view;
  frame_scale scale;
  fill_set const* fills;

  /// Each value is either kept exactly or put on the frame's grid. So a decoded value codes to
  /// itself, whatever else its tile holds by then.
  bool keeps_grid;

  bool is_general = false;   ///< It does not suit the fast path.
  bool is_constant = false;  ///< Every value is the masked one.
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
  GAPLESS_INLINE void set_input(Warp warp, tile_input const& tile) {
    warp.barrier();
    warp.for_each(1, [&](u32) { input = tile; });
  }
};

/// A value is masked if it is special, or too far from the origin to be quantised.
template <class Real>
struct masking_rule {
  fill_set fills;
  Real origin;
  Real reach;

  /// With a step of 0, it masks every value.
  template <class Format>
  [[nodiscard]] static GAPLESS_INLINE masking_rule of(tile_input const& tile, u64 origin) {
    constexpr Real farthest_steps = sizeof(Real) == 8 ? Real{0x1p48} : Real{0x1p21};
    return {*tile.fills, Format::widen(static_cast<typename Format::bits>(origin)),
            farthest_steps * static_cast<Real>(tile.scale.step)};
  }

  [[nodiscard]] GAPLESS_INLINE bool masks(Real value) const {
    return !(std::fabs(value - origin) < reach) || fills.holds(value);
  }
};

/// The rules of the general path. They agree with the fast path on the tiles that suit that.
template <class Format>
class value_rules {
 public:
  using real = typename Format::real;
  using bits = typename Format::bits;

  GAPLESS_INLINE value_rules(tile_input const& tile, bool is_cosine, float steps = 1)
      : masking_{masking_rule<real>::template of<Format>(tile, tile.scaling.origin)},
        dequantise_{tile.scale.step, tile.scaling, !is_cosine, steps},
        inverse_{1 / dequantise_.unit},
        bound_{static_cast<real>(tile.scale.bound)},
        inexact_steps_{!tile.keeps_grid          ? static_cast<real>(INFINITY)
                       : dequantise_.origin == 0 ? grid_steps<real>
                                                 : 0} {}

  [[nodiscard]] GAPLESS_INLINE bool masks(bits value) const {
    return masking_.masks(Format::widen(value));
  }

  [[nodiscard]] GAPLESS_INLINE real in_steps(bits value) const { return offset(value) * inverse_; }

  /// For a value that is not masked.
  [[nodiscard]] GAPLESS_INLINE real nearest_count(bits value) const {
    real const steps = in_steps(value);
    return std::fabs(steps) < real{0x1p21} ? nearest_integer(offset(value), inverse_)
                                           : std::rint(steps);
  }

  [[nodiscard]] GAPLESS_INLINE bits decoded(real count) const {
    return moved_aside<Format>(Format::narrow(dequantise_(count)), masking_.fills);
  }

  /// A value that is moved aside must hold either way, since a later frame may have other fill
  /// values.
  [[nodiscard]] GAPLESS_INLINE bool accepts(bits value, real count) const {
    bits const plain = Format::narrow(dequantise_(count));
    if (!(std::fabs(count + dequantise_.shift) < inexact_steps_)) return value == plain;
    return is_within<Format>(value, plain, bound_) &&
           is_within<Format>(value, moved_aside<Format>(plain, masking_.fills), bound_);
  }

 private:
  [[nodiscard]] GAPLESS_INLINE real offset(bits value) const {
    return fma(-dequantise_.shift, dequantise_.unit, Format::widen(value)) - dequantise_.origin;
  }

  masking_rule<real> masking_;
  dequantiser<Format> dequantise_;
  real inverse_;
  real bound_;
  real inexact_steps_;  // from this far out there is no grid to keep, so a value must be exact
};

}  // namespace gapless::detail::bounded
