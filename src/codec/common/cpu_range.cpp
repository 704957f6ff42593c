#include <mutex>

#include "codec/common/range.hpp"
#include "core/cpu_floats.hpp"
#include "core/thread_pool.hpp"

namespace gapless::detail::common {

value_range range_on_cpu(tiled_input const& array, unsigned threads) {
  constexpr u32 run_tiles = 64;
  std::mutex mutex;
  value_range range;
  parallel_for(ceil_div(array.grid.tiles, run_tiles), threads, [&](std::size_t run) {
    auto const first = static_cast<u32>(run * run_tiles);
    value_range in_run;
    with_exact_floats([&] {
      for (u32 tile = first; tile < min(first + run_tiles, array.grid.tiles); ++tile)
        include_tile(serial_warp{}, array, tile, in_run);
    });
    std::scoped_lock const lock{mutex};
    range = {max(range.low_key, in_run.low_key), max(range.high_key, in_run.high_key)};
  });
  return range;
}

void find_range_on_cpu(descriptor const& desc, strided_array const& values, value_range* range,
                       codec_call const& call) {
  *range = range_on_cpu(tiled_input_for(desc, values), call.threads);
}

}  // namespace gapless::detail::common
