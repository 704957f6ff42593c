// Encoding threads take pages in order. A thread codes its page into a private buffer, waits until
// the earlier pages have their sizes, and then copies the buffer to the next offset in the
// frame.

#include "codec/common/cpu_pages.hpp"

#include <atomic>
#include <memory>

#include "core/fail.hpp"
#include "core/thread_pool.hpp"
#include "frame/ordered_offsets.hpp"
#include "frame/verify.hpp"

namespace gapless::detail::common {

namespace {

/// Writes the page's sizes to the frame and its payloads to `payloads`, and returns their sum.
u64 encode_page(paged_frame const& frame, u32 page, tile_encoder const& encode, u8* payloads) {
  u64 bytes = 0;
  for (u32 i = 0; i < frame.layout.tiles_in(page); ++i) {
    u32 const tile = page * page_tiles + i;
    u32 const size = encode(tile, payloads + bytes);
    store(frame.bytes + frame.layout.size_at(tile), static_cast<u16>(size));
    bytes += size;
  }
  return bytes;
}

}  // namespace

void write_paged_frame(paged_frame const& frame, u32 tile_bytes, unsigned threads,
                       tile_encoder const& encode, std::function<preface()> const& make_preface) {
  paged_layout const& layout = frame.layout;
  u8* const first_payload = frame.bytes + layout.payloads_at();
  std::memset(first_payload - vec_bytes, 0, vec_bytes);

  // Once it has taken a page nothing in a thread throws, so a later page never waits in vain.
  u64 const page_bytes = min<u64>(page_tiles * tile_bytes, layout.array_bytes);
  ordered_offsets offsets{layout.pages(), 0};
  std::atomic<u32> next_page{0};
  parallel_for(min(layout.pages(), threads), threads, [&](std::size_t) {
    auto const payloads = std::make_unique_for_overwrite<u8[]>(page_bytes + slot_margin_bytes);
    for (u32 page = next_page++; page < layout.pages(); page = next_page++) {
      u64 const bytes = encode_page(frame, page, encode, payloads.get());
      u64 const offset = offsets.take(page, bytes);
      store(frame.bytes + layout.page_at(page), offset);
      std::memcpy(first_payload + offset, payloads.get(), bytes);
    }
  });

  preface const first_words = make_preface();
  for (u32 i = 0; i < layout.words_before_index(); ++i)
    store(frame.bytes + layout.preface_at() + 8 * i, first_words.stored_word(i));
  u64 const frame_bytes = layout.frame_bytes(offsets.end());
  std::memset(first_payload + offsets.end(), 0, frame_bytes - layout.payloads_at() - offsets.end());
  write_header(serial_warp{}, frame.bytes, frame.descriptor.words, layout.header_bytes, frame_bytes,
               checksum_on_cpu(frame.bytes, layout.header_bytes, frame_bytes, threads),
               layout.version);
  if (frame.length != nullptr) *frame.length = frame_bytes;
}

void decode_tiles_on_cpu(tile_range tiles, unsigned threads,
                         std::function<errc(u32 tile)> const& decode) {
  constexpr u32 task_tiles = 16;
  parallel_for_ranges(tiles.end - tiles.first, task_tiles, threads, [&](u32 first, u32 end) {
    for (u32 i = first; i < end; ++i) raise_frame_fault(decode(tiles.first + i));
  });
}

}  // namespace gapless::detail::common
