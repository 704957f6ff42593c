// Frames that arrive as bytes in host memory.
#pragma once

#include "gapless/compressed_array.hpp"

namespace gapless::detail {

/// Checks that `storage`, in host memory, starts with a sound frame, and wraps it without a copy.
[[nodiscard]] compressed_array checked_frame(buffer storage);

/// The same for bytes that outlive the result, which must only be read.
[[nodiscard]] compressed_array borrowed_frame(std::span<std::byte const> bytes);

}  // namespace gapless::detail
