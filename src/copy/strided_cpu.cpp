#include "copy/strided.hpp"
#include "core/thread_pool.hpp"

namespace gapless::detail {

void copy_strided_on_cpu(std::span<array_pair const> pairs, unsigned threads) {
  constexpr u64 task_strips = 64;
  for (array_pair const& pair : pairs) {
    parallel_for_ranges(pair.strips, task_strips, threads, [&](u64 first, u64 end) {
      for (u64 strip = first; strip < end; ++strip) copy_strip(serial_warp{}, pair, strip);
    });
  }
}

}  // namespace gapless::detail
