#include "codec/wavelet/join.hpp"

#include <algorithm>

#include "codec/registry.hpp"
#include "codec/wavelet/plan.hpp"
#include "core/fail.hpp"
#include "core/system.hpp"
#include "frame/verify.hpp"

namespace gapless::detail::wavelet {
namespace {

frame_layout layout_for(descriptor const& desc, u32 version) {
  return layout_of(brick_grid{common::grid_for(desc)}, header_bytes_of(desc)).in_version(version);
}

}  // namespace

bool shares_bricks(shape const& whole, shape const& slab, u64 values_before) {
  brick_grid const all{common::grid_for(whole)};
  brick_grid const part{common::grid_for(slab)};
  if (part.tiles.axes != all.tiles.axes || part.tiles.spanned != all.tiles.spanned ||
      part.depth != all.depth) {
    return false;
  }

  // The slab is whole along the axes after `cut`, and has one index of each axis before it.
  u64 const* const extents = all.tiles.extents;
  u32 cut = all.tiles.axes - 1;
  u64 inner = 1;
  while (cut > 0 && part.tiles.extents[cut] == extents[cut]) inner *= extents[cut--];
  for (u32 axis = 0; axis < cut; ++axis) {
    if (part.tiles.extents[axis] != 1 || min<u64>(all.edges[axis], extents[axis]) != 1)
      return false;
  }
  u64 const start = values_before / inner % extents[cut];
  u64 const length = part.tiles.extents[cut];
  u64 const edge = all.edges[cut];
  bool const ends_on_an_edge =
      start + length == extents[cut] || (start + length < extents[cut] && length % edge == 0);
  return values_before % inner == 0 && start % edge == 0 && ends_on_an_edge &&
         min<u64>(part.edges[cut], length) == min(edge, length);
}

std::vector<std::byte> join_frames(descriptor const& whole, std::span<host_frame const> parts) {
  if (parts.empty() || whole.shape.count() == 0) return {};
  u32 const version = parts.front().version();
  frame_layout const layout = layout_for(whole, version);
  u8 const* const scale = parts.front().bytes.data() + layout.bound_at();
  u64 values = 0;
  u64 frame_bytes = layout.pages_at();
  for (host_frame const& part : parts) {
    descriptor const& desc = part.desc;
    if (desc.options != whole.options || part.version() != version ||
        !shares_bricks(whole.shape, desc.shape, values) ||
        std::memcmp(part.bytes.data() + layout.bound_at(), scale, scale_bytes) != 0) {
      return {};
    }
    frame_layout const part_layout = layout_for(desc, version);
    if (part.bytes.size() < part_layout.least_frame_bytes()) raise_frame_fault(errc::corrupt);
    values += desc.shape.count();
    frame_bytes += part.bytes.size() - part_layout.pages_at();
  }

  // Pages may lie in any order, so all of a part's pages are copied at once, with their margin. A
  // short brick has fewer pages in its own frame than here, and its extra entries stay empty.
  std::vector<std::byte> joined(frame_bytes);
  auto* const frame = reinterpret_cast<u8*>(joined.data());
  std::memcpy(frame + layout.bound_at(), scale, scale_bytes);
  u32 brick = 0;
  u64 pages_before = 0;
  for (host_frame const& part : parts) {
    frame_layout const part_layout = layout_for(part.desc, version);
    u8 const* const from = part.bytes.data();
    for (u32 i = 0; i < part_layout.bricks; ++i, ++brick) {
      std::copy(from + part_layout.scaling_at(i), from + part_layout.scaling_at(i + 1),
                frame + layout.scaling_at(brick));
      for (u32 page = 0; page < part_layout.pages; ++page) {
        u8* const start = frame + layout.entry_at(brick, page);
        store(start, load<u64>(start) + pages_before);
      }
    }
    u64 const page_bytes = part.bytes.size() - part_layout.pages_at();
    std::memcpy(frame + layout.pages_at() + pages_before, from + part_layout.pages_at(),
                page_bytes);
    pages_before += page_bytes;
  }

  write_header(serial_warp{}, frame, store_descriptor(whole).words, layout.header_bytes,
               frame_bytes,
               checksum_on_cpu(frame, layout.header_bytes, frame_bytes, usable_cores()), version);
  return joined;
}

}  // namespace gapless::detail::wavelet
