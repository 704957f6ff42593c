#include "codec/bounded/join.hpp"

#include "codec/bounded/index.hpp"
#include "codec/bounded/jobs.hpp"
#include "core/fail.hpp"
#include "core/system.hpp"
#include "frame/verify.hpp"

namespace gapless::detail::bounded {
namespace {

/// Whether a slab that starts after `values_before` of the whole array's values has the same tiles.
bool shares_tiles(tile_grid const& whole, tile_grid const& slab, u64 values_before) {
  if (slab.axes != whole.axes || slab.spanned != whole.spanned) return false;
  u32 cut = whole.axes - 1;
  u64 inner = 1;
  while (cut > 0 && slab.extents[cut] == whole.extents[cut]) inner *= whole.extents[cut--];
  for (u32 axis = 0; axis < cut; ++axis) {
    if (slab.extents[axis] != 1 || whole.edge_bits(axis) != 0) return false;
  }
  u64 const start = values_before / inner % whole.extents[cut];
  return values_before % inner == 0 && (start & low_bits(whole.edge_bits(cut))) == 0 &&
         start + slab.extents[cut] <= whole.extents[cut];
}

u8 const* bytes_of(compressed_array const& part) {
  return reinterpret_cast<u8 const*>(part.frame().data());
}

}  // namespace

std::vector<std::byte> join_frames(descriptor const& whole,
                                   std::span<compressed_array const> parts) {
  if (parts.empty() || whole.shape.count() == 0) return {};
  tile_grid const grid = grid_for(whole.shape);
  frame_layout const layout = layout_of(whole);
  u8 const* const scale = bytes_of(parts.front()) + layout.bound_at();
  u64 values = 0;
  u64 most_bytes = 0;
  for (compressed_array const& part : parts) {
    descriptor const& what = part.descriptor();
    if (what.options != whole.options || !shares_tiles(grid, grid_for(what.shape), values) ||
        std::memcmp(bytes_of(part) + layout.bound_at(), scale, scale_bytes) != 0) {
      return {};
    }
    values += what.shape.count();
    most_bytes += part.wait_for_size();
  }

  std::vector<std::byte> joined(layout.frame_bytes(most_bytes));
  auto* const frame = reinterpret_cast<u8*>(joined.data());
  std::memcpy(frame + layout.bound_at(), scale, scale_bytes);
  u32 tile = 0;
  u64 end = 0;
  for (compressed_array const& part : parts) {
    frame_layout const own = layout_of(part.descriptor());
    u64 const room = part.wait_for_size() - own.payloads_at();
    for (u32 i = 0; i < own.tiles; ++i, ++tile) {
      payload_place const place = find_payload(serial_warp{}, bytes_of(part), own, i);
      if (place.offset + place.bytes > room || end + place.bytes > most_bytes) {
        raise_frame_fault(errc::corrupt);
      }
      if (tile % page_tiles == 0) store(frame + layout.page_at(tile / page_tiles), end);
      store(frame + layout.size_at(tile), static_cast<u16>(place.bytes));
      std::memcpy(frame + layout.payloads_at() + end,
                  bytes_of(part) + own.payloads_at() + place.offset, place.bytes);
      end += place.bytes;
    }
  }

  joined.resize(layout.frame_bytes(end));
  write_header(serial_warp{}, frame, store_descriptor(whole).words, layout.header_bytes,
               joined.size(),
               checksum_on_cpu(frame, layout.header_bytes, joined.size(), usable_cores()));
  return joined;
}

}  // namespace gapless::detail::bounded
