// Other allocators in the process, such as PyTorch's, may keep all of a GPU's free memory cached.
#pragma once

#include <atomic>

#include "core/tracing.hpp"
#include "gapless/error.hpp"

namespace gapless::detail {

/// Asks them to return to the driver what they hold unused on a GPU. The Python module sets it.
extern std::atomic<void (*)(int ordinal)> empty_other_caches;

/// Returns allocate(). If that runs out of memory, this empties the other caches and calls it once
/// more. The caller must hold no lock.
template <class Allocate>
decltype(auto) retry_after_emptying_caches(int ordinal, Allocate const& allocate) {
  try {
    return allocate();
  } catch (error const& problem) {
    auto* const empty = empty_other_caches.load();
    if (problem.code() != errc::out_of_memory || empty == nullptr) throw;
    traced_wait const wait{"other libraries to empty their caches"};
    empty(ordinal);
  }
  return allocate();
}

}  // namespace gapless::detail
