// The threads of the CPU back end: started on first use, shared by all callers, renewed by fork.
#pragma once

#include <cstddef>
#include <functional>

#include "simt/portable.hpp"

namespace gapless::detail {

/// The limit that `set_threads` describes, or the largest number if there is none.
[[nodiscard]] unsigned thread_limit();

/// Calls body(i) for each i below `count` on up to `threads` threads, the caller's among them, and
/// within `thread_limit`.
///
/// Items start in order and run to their end, so one may wait for an earlier one. Calls may nest.
/// After a throw no more items start, and the first exception is thrown again here.
void parallel_for(std::size_t count, unsigned threads,
                  std::function<void(std::size_t)> const& body);

/// The same for a body(first, end) that takes up to `grain_size` consecutive items at a time.
template <class Index, class Body>
void parallel_for_ranges(Index count, std::type_identity_t<Index> grain_size, unsigned threads,
                         Body const& body) {
  parallel_for(ceil_div(count, grain_size), threads, [&](std::size_t range) {
    Index const first = static_cast<Index>(range) * grain_size;
    body(first, first + min<Index>(grain_size, count - first));
  });
}

}  // namespace gapless::detail
