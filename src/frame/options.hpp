// What makes a codec's options sound.
#pragma once

#include "core/portable.hpp"
#include "gapless/descriptor.hpp"

namespace gapless::detail {

constexpr bool is_bounded(codec method) { return method != codec::lossless; }

/// Throws unless the options make sense, together and for the dtype.
void check_options(options const& how, dtype type);

/// A fill value as the bits of a float dtype, or a NaN's if there is none. Throws if it does not
/// fit.
[[nodiscard]] u64 fill_bits(std::optional<double> fill, dtype type);

/// Throws unless `type` is one that `what` works on.
void require_floats(dtype type, char const* what);

}  // namespace gapless::detail
