#include "codec/common/tile_grid.hpp"

#include <algorithm>
#include <bit>

#include "core/fail.hpp"

namespace gapless::detail::common {
namespace {

/// The last `dimensions` axes of at least `least` values, or none if there are fewer.
u32 last_long_axes(tile_grid const& grid, int dimensions, u64 least) {
  u32 chosen = 0;
  for (u32 axis = grid.axes; axis-- > 0;) {
    if (grid.extents[axis] >= least) chosen |= 1U << axis;
    if (std::popcount(chosen) == dimensions) return chosen;
  }
  return 0;
}

/// The longest axis, and the next two longest if they have more than one value. A tie goes to the
/// later axis.
u32 longest_axes(tile_grid const& grid) {
  u32 chosen = 0;
  for (u32 picked = 0; picked < 3; ++picked) {
    u64 longest = picked == 0 ? 0 : 2;
    u32 next = 0;
    for (u32 axis = 0; axis < grid.axes; ++axis) {
      if ((chosen >> axis & 1) != 0 || grid.extents[axis] < longest) continue;
      longest = grid.extents[axis];
      next = 1U << axis;
    }
    chosen |= next;
  }
  return chosen;
}

void count_tiles(tile_grid& grid, shape const& extents) {
  u64 tiles = 1;
  for (u32 axis = 0; axis < grid.axes; ++axis) tiles *= grid.tiles_along(axis);
  if (tiles >= max_tiles) {
    fail(errc::invalid_argument, "shape ", to_string(extents),
         " has too many tiles for one frame; compress it in parts");
  }
  grid.tiles = static_cast<u32>(tiles);
}

}  // namespace

tile_grid grid_for(shape const& extents) {
  tile_grid grid{{1}, std::max(static_cast<u32>(extents.rank()), 1U), 0, 0, 0};
  std::ranges::copy(extents.extents(), grid.extents);

  grid.spanned = last_long_axes(grid, 3, 8);
  if (grid.spanned == 0) grid.spanned = last_long_axes(grid, 2, 16);
  if (grid.spanned == 0) grid.spanned = last_long_axes(grid, 1, 256);
  if (grid.spanned == 0) grid.spanned = longest_axes(grid);
  grid.dimensions = static_cast<u32>(std::popcount(grid.spanned));
  count_tiles(grid, extents);
  return grid;
}

tile_grid grid_for(descriptor const& desc) {
  tile_grid grid = grid_for(desc.shape);
  if (!given_bound(desc.options) || !value_kind::of(desc.options, desc.dtype).is_complex)
    return grid;
  if (grid.axes == shape::max_rank) {
    fail(errc::invalid_argument, "under a bound, a complex array has at most ", shape::max_rank - 1,
         " axes; reshape it");
  }
  grid.extents[grid.axes++] = 2;
  count_tiles(grid, desc.shape);
  return grid;
}

tiling tile_edges(shape const& extents) {
  tile_grid const grid = grid_for(extents);
  std::vector<u64> edges(extents.rank());
  for (u32 axis = 0; axis < edges.size(); ++axis) edges[axis] = u64{1} << grid.edge_bits(axis);
  return {shape{edges}};
}

tile_range tiles_touched(tile_grid const& grid, tile_region const& kept, u32 ignored) {
  if (kept.is_whole && ignored == 0) return {0, grid.tiles};
  u64 first = 0;
  u64 last = 0;
  for (u32 axis = 0; axis < grid.axes; ++axis) {
    if ((ignored >> axis & 1) != 0) continue;
    slice const along = kept.is_whole ? slice{0, grid.extents[axis]} : kept.slices[axis];
    if (along.start == along.stop) return {0, 0};
    first = first * grid.tiles_along(axis) + (along.start >> grid.edge_bits(axis));
    last = last * grid.tiles_along(axis) + ((along.stop - 1) >> grid.edge_bits(axis));
  }
  return {static_cast<u32>(first), static_cast<u32>(last + 1)};
}

}  // namespace gapless::detail::common
