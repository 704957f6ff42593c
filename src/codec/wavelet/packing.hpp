// The encoder's passes from payloads of known sizes to a finished frame: `size_pages` sums each
// page, `place_pages` scans the sums into offsets, `fill_pages` gathers the payloads, and
// `return_pages` copies the pages to the frame.
//
// The bands' payloads wait in slots in the frame's own buffer, where the pages are to go. The pages
// are therefore assembled in scratch, over the coefficients, which are no longer needed by then.
#pragma once

#include "codec/common/jobs.hpp"
#include "codec/common/scaling.hpp"
#include "codec/wavelet/bands.hpp"
#include "codec/wavelet/fixups.hpp"
#include "codec/wavelet/plan.hpp"

namespace gapless::detail::wavelet {

/// Sums the sizes in each page. A brick that coding has made larger drops its bands here, and
/// stores its values raw as fixups.
struct size_pages {
  using memory = no_memory;

  batch_work work;
  u16* sizes;
  u64* page_starts;

  template <class Warp>
  GAPLESS_INLINE void operator()(Warp warp, memory&, u32 work_index) const {
    brick_part const part{work_index, work.layout.pages};
    brick_state const& brick = work.bricks[part.brick];
    u16* const page_sizes = sizes + work_index * page_payloads;
    if (brick.bytes > u64{work.extents.count()} * work.width() + 2 * work.value_tiles) {
      warp.for_each(page_payloads, [&](u32 i) {
        u32 const tile = part.index * page_payloads + i - work.band_tiles;
        page_sizes[i] = static_cast<u16>(tile < work.value_tiles ? raw_tile_bytes(work, tile) : 0);
      });
    }
    u64 const mask = join_words(warp.ballot([&](u32 lane) { return page_sizes[lane] != 0; }),
                                warp.ballot([&](u32 lane) { return page_sizes[32 + lane] != 0; }));
    u32 const bytes =
        warp.sum([&](u32 lane) -> u32 { return page_sizes[lane] + page_sizes[32 + lane]; });
    warp.for_each(1, [&](u32) {
      page_starts[work_index] = 2 * popcount64(mask) + bytes;
      store_u64(work.frame + work.layout.entry_at(brick.number, part.index) + 8, mask);
    });
  }
};

/// A single work item: the exclusive prefix sum that turns the pages' sizes into offsets within the
/// batch.
struct place_pages {
  using memory = no_memory;

  batch_work work;
  u64* page_starts;
  frame_progress* progress;

  template <class Warp>
  GAPLESS_INLINE void operator()(Warp warp, memory&, u32 /*work_index*/) const {
    u32 const pages = work.count * work.layout.pages;
    u32 const share = ceil_div(pages, warp_lanes);
    auto const end_of = [&](u32 lane) { return min((lane + 1) * share, pages); };
    typename Warp::template lanes<u64> starts{};
    warp.each_nosync([&](u32 lane) {
      for (u32 page = lane * share; page < end_of(lane); ++page) starts[lane] += page_starts[page];
    });
    u64 const bytes = warp.scan(starts);
    warp.each([&](u32 lane) {
      for (u32 page = lane * share; page < end_of(lane); ++page) {
        u64 const size = page_starts[page];
        page_starts[page] = starts[lane];
        starts[lane] += size;
      }
    });
    warp.for_each(static_cast<u32>(with_margin(bytes) - bytes),
                  [&](u32 i) { work.coefficients[bytes + i] = 0; });
    warp.for_each(1, [&](u32) {
      progress->batch_start = progress->batch_end;
      progress->batch_end += with_margin(bytes);
    });
  }
};

/// Copies from an address that is aligned to 4 to one of any alignment.
template <class Warp>
GAPLESS_INLINE void copy_payload(Warp warp, u8* to, u8 const* from, u32 bytes) {
  u32 const head = min(static_cast<u32>(0 - reinterpret_cast<std::uintptr_t>(to)) % 4, bytes);
  u32 const words = (bytes - head) / 4;
  common::bit_source const source{from, bytes};
  warp.for_each(words, [&](u32 i) { store(to + head + 4 * i, source.peek(8 * head + 32 * i)); });
  warp.for_each(bytes - 4 * words, [&](u32 i) {
    u32 const at = i < head ? i : i + 4 * words;
    to[at] = from[at];
  });
}

/// Puts each payload and its size in their page. The work item of a page's first payload also
/// writes the page's offset to the index.
struct fill_pages {
  struct memory : fixup_workspace {
    u8 payload[most_fixup_bytes];
  };

  batch_work work;
  band_list bands;
  u8 const* slots;
  u64 slots_pitch;
  fixup_masks const* masks;
  u16 const* sizes;
  u64 const* page_starts;
  frame_progress const* progress;

  [[nodiscard]] constexpr u32 items_per_brick() const { return work.layout.pages * page_payloads; }

  template <class Warp>
  GAPLESS_INLINE void operator()(Warp warp, memory& shared, u32 work_index) const {
    brick_part const part{work_index, items_per_brick()};
    u32 const index_in_page = work_index % page_payloads;
    u32 const bytes = sizes[work_index];
    if (bytes == 0 && index_in_page != 0) return;
    u64 const start = page_starts[work_index / page_payloads];
    warp.for_each(index_in_page == 0 ? 1 : 0, [&](u32) {
      u32 const brick = work.bricks[part.brick].number;
      store_u64(work.frame + work.layout.entry_at(brick, part.index / page_payloads),
                progress->batch_start + start);
    });
    if (bytes == 0) return;

    u16 const* const in_page = sizes + (work_index - index_in_page);
    auto const sum_below = [&](u32 end, auto const& term) {
      return warp.sum([&](u32 lane) -> u32 {
        return (lane < end ? term(in_page[lane]) : 0) +
               (lane + 32 < end ? term(in_page[lane + 32]) : 0);
      });
    };
    auto const size_bytes = [](u32 size) { return size != 0 ? 2U : 0; };
    u8* const page = work.coefficients + start;
    u8* const size = page + sum_below(index_in_page, size_bytes);
    u8* const to = page + sum_below(page_payloads, size_bytes) +
                   sum_below(index_in_page, [](u32 s) { return s; });
    warp.for_each(2, [&](u32 i) { size[i] = static_cast<u8>(bytes >> 8 * i); });
    if (part.index < work.band_tiles) {
      copy_payload(warp, to,
                   slots + part.brick * slots_pitch + band_tile{work, bands, part}.slot_at, bytes);
    } else {
      put_fixups(warp, shared,
                 {part.brick * work.value_tiles + part.index - work.band_tiles, work.value_tiles},
                 to, bytes);
    }
  }

  template <class Warp>
  GAPLESS_INLINE void put_fixups(Warp warp, memory& shared, brick_part const& part, u8* to,
                                 u32 bytes) const {
    tile_view const view = work.bricks[part.brick].values.tile(work.dimensions, part.index);
    if (bytes < view.box.count() * work.width()) {
      common::bit_sink<Warp> sink{shared.payload, bytes};
      write_fixups(warp, shared, masks[part.brick * work.value_tiles + part.index], work, part,
                   sink);
      return copy_payload(warp, to, shared.payload, bytes);
    }
    with_bits(work.width(), [&]<class Bits>(Bits) {
      common::read_one_by_one<Bits>(warp, view, [&](u32 cell, Bits value) {
        u8* const address = to + view.box.ordinal(cell) * sizeof value;
        GAPLESS_UNROLL
        for (u32 i = 0; i < sizeof value; ++i) address[i] = static_cast<u8>(value >> 8 * i);
      });
    });
  }
};

/// Only the device knows how long a batch's pages are, so the next two passes use a grid-stride
/// loop over runs of vec16s.
template <class Warp, class Body>
GAPLESS_INLINE void for_each_vec(Warp warp, u64 bytes, u32 work_index, u32 work_items,
                                 Body const& body) {
  constexpr u32 run_vecs = 256;
  for (u64 run = u64{work_index} * run_vecs; run < bytes / vec_bytes;
       run += u64{work_items} * run_vecs) {
    auto const count = static_cast<u32>(min<u64>(bytes / vec_bytes - run, run_vecs));
    warp.for_each(count, [&](u32 i) { body((run + i) * vec_bytes); });
  }
}

constexpr u32 vec_items_for(u64 most_bytes) {
  return static_cast<u32>(min<u64>(ceil_div(most_bytes, 16384), 4096));
}

struct return_pages {
  using memory = no_memory;

  batch_work work;
  frame_progress const* progress;
  u32 work_items;

  template <class Warp>
  GAPLESS_INLINE void operator()(Warp warp, memory&, u32 work_index) const {
    u8* const to = work.frame + work.layout.pages_at() + progress->batch_start;
    for_each_vec(warp, progress->batch_end - progress->batch_start, work_index, work_items,
                 [&](u64 at) { store_vec(to + at, load<vec16>(work.coefficients + at)); });
  }
};

/// Computes the checksum of the index and the pages.
struct checksum_frame {
  using memory = no_memory;

  u8 const* frame;
  frame_layout layout;
  frame_progress* progress;
  u32 work_items;

  template <class Warp>
  GAPLESS_INLINE void operator()(Warp warp, memory&, u32 work_index) const {
    u64 const first = layout.scaling_at(0);
    typename Warp::template lanes<u64> partial_checksum{};
    for_each_vec(warp, layout.pages_at() + progress->batch_end - first, work_index, work_items,
                 [&](u64 at) {
                   partial_checksum[at / vec_bytes % warp_lanes] +=
                       vec_checksum(load_vec(frame + first + at), first + at);
                 });
    u64 const sum = warp.sum([&](u32 lane) { return partial_checksum[lane]; });
    warp.for_each(sum != 0 ? 1 : 0, [&](u32) { atomic_word::add(progress->checksum, sum); });
  }
};

/// A single work item, which writes the bound, the step, the header and the length.
struct finalize_pass {
  using memory = no_memory;

  common::encode_job job;
  frame_layout layout;
  value_range const* range;
  frame_progress const* progress;

  template <class Warp>
  GAPLESS_INLINE void operator()(Warp warp, memory&, u32 /*work_index*/) const {
    double const bound = range != nullptr ? bound_within(*range, job.bound) : job.bound;
    u64 const bound_bits = bit_cast<u64>(bound);
    u64 const step_bits = bit_cast<u64>(common::scale_for(job.kind, bound).step);
    u64 const frame_bytes = layout.pages_at() + progress->batch_end;
    u64 const checksum = progress->checksum + word_checksum(bound_bits, layout.bound_at() / 8) +
                         word_checksum(step_bits, layout.step_at() / 8);
    write_header(warp, job.frame, job.descriptor.words, job.descriptor.header_bytes(), frame_bytes,
                 checksum, latest_frame_version);
    warp.for_each(1, [&](u32) {
      store_u64(job.frame + layout.bound_at(), bound_bits);
      store_u64(job.frame + layout.step_at(), step_bits);
      if (job.length != nullptr) *job.length = frame_bytes;
    });
  }
};

}  // namespace gapless::detail::wavelet
