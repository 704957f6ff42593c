#include <mutex>

#include "codec/common/range.hpp"
#include "core/cpu_floats.hpp"
#include "core/thread_pool.hpp"

namespace gapless::detail::common {
namespace {

/// `include_tile` without testing each value. Returns false if the tile may have special ones.
bool include_ordinary_tile(tiled_input const& array, u32 tile, value_range& range) {
  if (!array.kind.is_plain()) return false;
  tile_view const view = view_tile(serial_warp{}, array.grid, array.input, tile);
  return with_plain_format(array.kind, [&](auto format) GAPLESS_INLINE_LAMBDA {
    auto const all = all_extremes(serial_warp{}, format, view);
    bool const is_ordinary = is_finite(all.low) && is_finite(all.high) &&
                             !array.fills.has_any_between(all.low, all.high);
    if (is_ordinary) range.include(all.low, all.high);
    return is_ordinary;
  });
}

}  // namespace

value_range range_on_cpu(tiled_input const& array, unsigned threads) {
  constexpr u32 task_tiles = 64;
  std::mutex mutex;
  value_range range;
  parallel_for_ranges(array.grid.tiles, task_tiles, threads, [&](u32 first, u32 end) {
    value_range partial;
    with_exact_floats([&] {
      for (u32 tile = first; tile < end; ++tile) {
        if (!include_ordinary_tile(array, tile, partial))
          include_tile(serial_warp{}, array, tile, partial);
      }
    });
    std::scoped_lock const lock{mutex};
    range = {max(range.low_key, partial.low_key), max(range.high_key, partial.high_key)};
  });
  return range;
}

void find_range_on_cpu(descriptor const& desc, strided_array const& values, value_range* range,
                       codec_call const& call) {
  *range = range_on_cpu(tiled_input_for(desc, values), call.threads);
}

}  // namespace gapless::detail::common
