// The threads of the CPU back end: started on first use, shared by all callers, renewed by fork.
#pragma once

#include <cstddef>
#include <functional>

namespace gapless::detail {

/// Calls body(i) for each i below `count` on up to `threads` threads, the caller's among them.
///
/// Items start in order and run to their end, so one may wait for an earlier one. Calls may nest.
/// After a throw no more items start, and the first exception is thrown again here.
void parallel_for(std::size_t count, unsigned threads,
                  std::function<void(std::size_t)> const& body);

}  // namespace gapless::detail
