#include "gapless/version.hpp"

namespace gapless {

int version() noexcept { return GAPLESS_VERSION; }

}  // namespace gapless
