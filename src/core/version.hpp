// The release as text.
#pragma once

#include <string>

#include "gapless/version.h"

namespace gapless::detail {

inline std::string version_text() {
  return std::to_string(GAPLESS_VERSION_MAJOR) + '.' + std::to_string(GAPLESS_VERSION_MINOR) + '.' +
         std::to_string(GAPLESS_VERSION_PATCH);
}

}  // namespace gapless::detail
