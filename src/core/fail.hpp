// Throwing a gapless::error whose message is put together from parts.
#pragma once

#include <sstream>

#include "gapless/error.hpp"

namespace gapless::detail {

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(errc code, Parts const&... parts) {
  std::ostringstream message;
  message.imbue(std::locale::classic());
  (message << ... << parts);
  throw error{code, message.str()};
}

/// Throws what a decoder or `verify` found in a frame, unless that is `errc::ok`.
void raise_frame_fault(errc code);

}  // namespace gapless::detail
