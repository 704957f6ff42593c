#include "codec/common/join.hpp"

#include "codec/common/interleaving.hpp"
#include "codec/common/pages.hpp"
#include "core/fail.hpp"
#include "core/system.hpp"
#include "frame/verify.hpp"

namespace gapless::detail::common {

namespace {

/// Whether the tiles of an interleaved part have the same values in the whole array's frame.
bool shares_families(descriptor const& whole, descriptor const& part) {
  thin_axes const all = thin_axes_of(grid_for(whole));
  thin_axes const own = thin_axes_of(grid_for(part));
  return all.axes == own.axes && all.indices == own.indices;
}

}  // namespace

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
  u32 const version = entry_of(whole).options.takes_bound ? parts.front().version() : 1;
  paged_layout const layout = paged_layout::of(whole, version);
  preface first_words{};
  std::memcpy(first_words.words, &parts.front().bytes[layout.preface_at()],
              sizeof first_words.words);
  bool const is_interleaved =
      version > 1 && step_word{first_words.words[1]}.order() != interleaving::none;
  u64 values = 0;
  u64 most_bytes = 0;
  for (host_frame const& part : parts) {
    descriptor const& desc = part.desc;
    if (desc.options != whole.options || !shares_tiles(whole.shape, desc.shape, values) ||
        std::memcmp(part.bytes.data() + layout.preface_at(), first_words.words,
                    sizeof first_words.words) != 0 ||
        part.version() != parts.front().version() ||
        (is_interleaved && !shares_families(whole, desc))) {
      return {};
    }
    if (part.bytes.size() < paged_layout::of(desc, version).frame_bytes(0))
      raise_frame_fault(errc::corrupt);
    if (version > 1) {
      auto const limits = value_limits::at(&part.bytes[layout.limits_at()]);
      if (!limits.is_valid()) raise_frame_fault(errc::corrupt);
      if (is_finite(limits.low)) first_words.range.include(limits.low, limits.high);
    }
    values += desc.shape.count();
    most_bytes += part.bytes.size();
  }

  std::vector<std::byte> joined(layout.frame_bytes(most_bytes));
  auto* const frame = reinterpret_cast<u8*>(joined.data());
  for (u32 i = 0; i < layout.words_before_index(); ++i)
    store(frame + layout.preface_at() + 8 * i, first_words.stored_word(i));
  u32 tile = 0;
  u64 end = 0;
  for (host_frame const& part : parts) {
    paged_layout const part_layout = paged_layout::of(part.desc, version);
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
               checksum_on_cpu(frame, layout.header_bytes, joined.size(), usable_cores()), version);
  return joined;
}

}  // namespace gapless::detail::common
