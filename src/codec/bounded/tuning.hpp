// The bounded encoders' rules of thumb. None is part of the format.
#pragma once

#include "codec/common/tuning.hpp"

namespace gapless::detail::bounded::tuning {

using namespace common::tuning;

// -- Choices that change a frame. They were fitted to simulated and measured fields. -------------

/// Whether a tile whose cosine payload has so many bytes should try Lorenzo too.
constexpr bool is_worth_trying(u32 estimate, u32 bytes) {
  return estimate + estimate / 8 + 12 < bytes;
}

}  // namespace gapless::detail::bounded::tuning
