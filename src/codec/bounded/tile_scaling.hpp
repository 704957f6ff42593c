// The affine map between a tile's positions (codec/value_formats.hpp) and the workspace's floats:
// position = origin + float * step.
// A payload stores its parameters as follows.
//
//   scaling := is_irregular     if 0, the other fields are absent and count as zero
//              step_reduction   32nds that are taken off the frame's step
//              low_bits         how many low bits of each integer are stored uncoded
//              origin           a flag, and if it is set a value of the dtype
//              masked_value     a flag, and if it is set the value of the cells in the tile's mask
#pragma once

#include "codec/bounded/format.hpp"
#include "codec/common/exact_values.hpp"
#include "codec/common/scaling.hpp"

namespace gapless::detail::bounded {

struct tile_scaling {
  u32 step_reduction;
  u32 low_bits;
  bool has_mask;
  u64 origin;  ///< This and `masked_value` hold the bits of a value of the dtype.
  u64 masked_value;

  [[nodiscard]] static GAPLESS_INLINE tile_scaling only_masking(u64 value) {
    return {0, 0, true, 0, value};
  }

  template <class Warp>
  GAPLESS_INLINE void write(bit_sink<Warp>& sink, u32 width, fill_set const& fills) const {
    bool const is_irregular = step_reduction != 0 || low_bits != 0 || origin != 0 || has_mask;
    sink.append(is_irregular ? 1 : 0, 1);
    if (!is_irregular) [[likely]]
      return;
    sink.append(step_reduction | low_bits << field::step_reduction,
                field::step_reduction + field::low_bits);
    sink.append(origin != 0 ? 1 : 0, 1);
    if (origin != 0) sink.append_value(origin, width);
    sink.append(has_mask ? 1 : 0, 1);
    if (has_mask) write_class_value(sink, masked_value, width, fills);
  }

  static GAPLESS_INLINE tile_scaling read(bit_source& source, u32 width, fill_set const& fills,
                                          u32 version) {
    tile_scaling found{};
    if (source.take(1) == 0) [[likely]]
      return found;
    found.step_reduction = source.take(field::step_reduction);
    found.low_bits = source.take(field::low_bits);
    if (source.take(1) != 0) found.origin = source.take_value(width);
    found.has_mask = source.take(1) != 0;
    if (found.has_mask) found.masked_value = read_class_value(source, width, fills, version);
    return found;
  }
};

/// Under so many steps from 0, a `Real` holds every multiple of half a step.
template <class Real>
inline constexpr Real grid_steps = sizeof(Real) == 8 ? Real{0x1p52} : Real{0x1p23};

/// The decoder's way from a cell to a position, which the encoder repeats to check every value.
///
/// A Lorenzo tile *snaps* its origin to a whole number of steps. Its values then lie on one *grid*,
/// the multiples of the step, whichever origin the encoder chose.
template <class Real>
struct dequantiser {
  using real = Real;

  /// `steps` is the workspace's unit, in steps: 1, or a cosine tile's `step_multiplier`.
  template <class Format>
  GAPLESS_INLINE dequantiser(Format format, double frame_step, tile_scaling const& scaling,
                             bool snaps, float steps = 1)
      : origin{format.widen(static_cast<typename Format::bits>(scaling.origin))},
        unit{reduced_step(static_cast<real>(frame_step), scaling.step_reduction) *
             static_cast<real>(steps)} {
    if (!snaps || scaling.origin == 0 || !(std::fabs(origin / unit) < grid_steps<real>)) [[likely]]
      return;
    shift = std::rint(origin / unit);
    origin = 0;
  }

  [[nodiscard]] GAPLESS_INLINE real operator()(real count) const {
    return without_shift(count + shift);
  }

  [[nodiscard]] GAPLESS_INLINE real without_shift(real count) const {
    return fma(count, unit, origin);
  }

  real origin;
  real unit;
  real shift = 0;  ///< The snapped origin, in steps.
};

}  // namespace gapless::detail::bounded
