#include "memory/other_caches.hpp"

namespace gapless::detail {

constinit std::atomic<void (*)(int ordinal)> empty_other_caches{nullptr};

}  // namespace gapless::detail
