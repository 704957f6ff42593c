// The wavelet encoder's rules of thumb. None is part of the format.
#pragma once

#include "simt/portable.hpp"

namespace gapless::detail::wavelet::tuning {

/// A median that is fewer steps than this from 0 is not worth an origin, and 0 then stays exact.
inline constexpr double near_steps = 0x1p13;

/// Beyond this, the transform's own rounding would be as large as the bound.
template <class Real>
inline constexpr Real farthest_steps = sizeof(Real) == 8 ? Real{0x1p48} : Real{0x1p21};

/// How many neighbourhoods of a brick decide the unit of its coefficients.
inline constexpr u32 energy_samples = 1024;

/// A tile's floats can take the cosine transform only up to here.
inline constexpr float most_cosine_units = 0x1p15F;

/// A band's tile with no coefficient this large, in its unit, is left out.
inline constexpr float least_peak = 0.53F;

/// Coding a coefficient is taken to cost the logarithm of its magnitude plus this.
inline constexpr float cost_floor = 0.35F;

}  // namespace gapless::detail::wavelet::tuning
