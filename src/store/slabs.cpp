#include "store/slabs.hpp"

#include <algorithm>

#include "codec/bounded/grid.hpp"

namespace gapless::detail {

shape slab_extents(shape const& whole, u64 width, u64 most_bytes, bool keeps_tiles) {
  std::array<u64, shape::max_rank> extents{};
  std::ranges::copy(whole.extents(), extents.begin());
  bounded::tile_grid const grid = keeps_tiles ? bounded::grid_for(whole) : bounded::tile_grid{};
  u64 bytes = whole.count() * width;
  for (u32 axis = 0; axis < whole.rank() && bytes > most_bytes; ++axis) {
    u64 const layer = bytes / extents[axis];
    u64 const edge = u64{1} << grid.edge_bits(axis);
    extents[axis] = lesser(extents[axis], greater<u64>(most_bytes / layer / edge, 1) * edge);
    bytes = layer * extents[axis];
  }
  return shape{std::span{extents.data(), whole.rank()}};
}

u64 slab_count(shape const& whole, shape const& each) {
  if (whole.count() == 0) return 0;
  u64 count = 1;
  for (std::size_t axis = 0; axis < whole.rank(); ++axis)
    count *= divide_up(whole[axis], each[axis]);
  return count;
}

slab slab_at(shape const& whole, shape const& each, u64 index) {
  slab found;
  std::array<u64, shape::max_rank> extents{};
  for (std::size_t axis = whole.rank(); axis-- > 0;) {
    u64 const along = divide_up(whole[axis], each[axis]);
    found.start[axis] = index % along * each[axis];
    extents[axis] = lesser(each[axis], whole[axis] - found.start[axis]);
    index /= along;
  }
  found.extents = shape{std::span{extents.data(), whole.rank()}};
  return found;
}

}  // namespace gapless::detail
