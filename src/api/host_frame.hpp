// Frames that arrive as bytes in host memory.
#pragma once

#include "gapless/compressed_array.hpp"

namespace gapless::detail {

/// Checks that `storage`, in host memory, starts with a sound frame, and wraps it without a copy.
[[nodiscard]] compressed_array checked_frame(buffer storage, array_limit max_array_bytes = {});

}  // namespace gapless::detail
