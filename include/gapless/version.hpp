// The release of the library that is running.
#pragma once

#include "gapless/version.h"

namespace gapless {

/// The `GAPLESS_VERSION` that the library was built with. A shared library may be newer than the
/// headers that a program was compiled with.
[[nodiscard]] int version() noexcept;

}  // namespace gapless
