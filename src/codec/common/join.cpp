#include "codec/common/join.hpp"

#include "codec/common/pages.hpp"
#include "core/fail.hpp"
#include "core/system.hpp"
#include "frame/verify.hpp"

namespace gapless::detail::common {

bool shares_tiles(shape const& whole, shape const& slab, u64 values_before) {
  tile_grid const all = grid_for(whole);
  tile_grid const part = grid_for(slab);
  if (part.axes != all.axes || part.spanned != all.spanned) return false;
  u32 cut = all.axes - 1;
  u64 inner = 1;
  while (cut > 0 && part.extents[cut] == all.extents[cut]) inner *= all.extents[cut--];
  for (u32 axis = 0; axis < cut; ++axis) {
    if (part.extents[axis] != 1 || all.edge_bits(axis) != 0) return false;
  }
  u64 const start = values_before / inner % all.extents[cut];
  return values_before % inner == 0 && (start & low_bits(all.edge_bits(cut))) == 0 &&
         start + part.extents[cut] <= all.extents[cut];
}

std::vector<std::byte> join_frames(descriptor const& whole, std::span<host_frame const> parts) {
  if (parts.empty() || whole.shape.count() == 0) return {};
  paged_layout const layout = paged_layout::of(whole);
  u8 const* const first_words = parts.front().bytes.data() + layout.preface_at();
  u64 values = 0;
  u64 most_bytes = 0;
  for (host_frame const& part : parts) {
    descriptor const& desc = part.desc;
    if (desc.options != whole.options || !shares_tiles(whole.shape, desc.shape, values) ||
        std::memcmp(part.bytes.data() + layout.preface_at(), first_words, sizeof(preface)) != 0) {
      return {};
    }
    values += desc.shape.count();
    most_bytes += part.bytes.size();
  }

  std::vector<std::byte> joined(layout.frame_bytes(most_bytes));
  auto* const frame = reinterpret_cast<u8*>(joined.data());
  std::memcpy(frame + layout.preface_at(), first_words, sizeof(preface));
  u32 tile = 0;
  u64 end = 0;
  for (host_frame const& part : parts) {
    paged_layout const part_layout = paged_layout::of(part.desc);
    u64 const room = part.bytes.size() - part_layout.payloads_at();
    for (u32 i = 0; i < part_layout.tiles; ++i, ++tile) {
      payload_place const place = find_payload(serial_warp{}, part.bytes.data(), part_layout, i);
      if (place.offset + place.bytes > room || end + place.bytes > most_bytes) {
        raise_frame_fault(errc::corrupt);
      }
      if (tile % page_tiles == 0) store(frame + layout.page_at(tile / page_tiles), end);
      store(frame + layout.size_at(tile), static_cast<u16>(place.bytes));
      std::memcpy(frame + layout.payloads_at() + end,
                  part.bytes.data() + part_layout.payloads_at() + place.offset, place.bytes);
      end += place.bytes;
    }
  }

  joined.resize(layout.frame_bytes(end));
  write_header(serial_warp{}, frame, store_descriptor(whole).words, layout.header_bytes,
               joined.size(),
               checksum_on_cpu(frame, layout.header_bytes, joined.size(), usable_cores()));
  return joined;
}

}  // namespace gapless::detail::common
