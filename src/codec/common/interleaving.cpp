#include "codec/common/interleaving.hpp"

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

namespace gapless::detail::common {
namespace {

/// The thin axes from the fastest to the slowest. The longest is the fastest, so that a frame's
/// size does not depend on their order in the array.
std::vector<u32> by_speed(tile_grid const& grid, u32 axes) {
  std::vector<u32> sorted;
  for (u32 axis = grid.axes; axis-- > 0;) {
    if ((axes >> axis & 1) != 0) sorted.push_back(axis);
  }
  std::ranges::stable_sort(sorted, std::greater{}, [&](u32 axis) { return grid.extents[axis]; });
  return sorted;
}

i64 offset_of(u32 index, tile_grid const& grid, std::span<u32 const> axes,
              strided_array const& array, tile_region const& kept) {
  i64 offset = 0;
  for (u32 const axis : axes) {
    u64 const extent = grid.extents[axis];
    kept_run const run =
        clip(kept.is_whole ? slice{0, extent} : kept.slices[axis], index % extent, 1);
    if (run.span == 0) return thin_axes::not_kept;
    offset += static_cast<i64>(run.place) * array.strides[axis];
    index /= static_cast<u32>(extent);
  }
  return offset;
}

}  // namespace

thin_axes thin_axes_of(tile_grid const& grid, strided_array const& array, tile_region const& kept) {
  thin_axes thin{0, 1, 0, {}, 0};
  for (u32 axis = grid.axes; axis-- > 0;) {
    u64 const extent = grid.extents[axis];
    if (grid.edge_bits(axis) != 0 || extent < 2 || extent * thin.indices > thin_axes::most_indices)
      continue;
    thin.axes |= 1U << axis;
    thin.indices *= static_cast<u32>(extent);
  }
  thin.reciprocal = ceil_div(1U << 24, thin.indices);

  std::vector<u32> const axes = by_speed(grid, thin.axes);
  bool is_even = true;
  for (u32 i = 0; i < thin.indices; ++i) {
    thin.offsets[i] = offset_of(i, grid, axes, array, kept);
    is_even =
        is_even && thin.offsets[i] != thin_axes::not_kept && thin.offsets[i] == i * thin.offsets[1];
  }
  thin.stride = is_even ? thin.offsets[1] : 0;
  return thin;
}

tile_range tiles_touched(tile_grid const& grid, thin_axes const& thin, tile_region const& kept) {
  tile_range const plain = tiles_touched(grid, kept);
  if (kept.is_whole || plain.first == plain.end) return plain;
  tile_range const families = tiles_touched(grid, kept, thin.axes);
  return {min(plain.first, families.first * thin.indices),
          max(plain.end, families.end * thin.indices)};
}

}  // namespace gapless::detail::common
