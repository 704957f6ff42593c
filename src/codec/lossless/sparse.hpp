// Zero suppression with a two-level bitmap. A mask says which elements of a tile are present,
// meaning not zero. Stream compaction moves those to the front, and any mode then codes them alone.
//
//   mask := summary     for each 32 mask words, a word of which are mixed and a word of which are
//                       all ones; the others are all zeros
//           mask words  the mixed ones only, each covering 32 elements; padded to 16
//
// Scattered zeros therefore cost one bit per element, and long runs cost two bits per 32 elements.
// The `patched` mode uses the same mask to leave out repeats.
#pragma once

#include "codec/lossless/workspace.hpp"

namespace gapless::detail::lossless {

constexpr u32 mask_words_for(u32 vecs, u32 width) { return ceil_div(vecs, 2 * width); }

/// Bit i is set if element i is not zero.
template <u32 Width>
GAPLESS_INLINE u32 present_in(vec16 const& value) {
  u32 bits = 0;
  GAPLESS_UNROLL
  for (u32 i = 0; i < vec_bytes / Width; ++i) bits |= element<Width>(value, i) != 0 ? 1U << i : 0;
  return bits;
}

/// The test of presence that leaves out zeros.
template <u32 Width>
struct nonzero {
  GAPLESS_INLINE u32 operator()(u32 /*index*/, vec16 const& value) const {
    return present_in<Width>(value);
  }
};

struct mask_size {
  u32 bytes;
  u32 present;  ///< Elements.
};

/// Writes the mask of the first `vecs` vectors of `work.values()` to `work.mask`. Bit i of
/// present(index, vector) says whether its element i is present.
template <u32 Width, class Warp, class Present>
GAPLESS_INLINE mask_size write_mask(Warp warp, encode_workspace& work, u32 vecs,
                                    Present const& present) {
  constexpr u32 vecs_per_word = 2 * Width;
  u32 const groups = ceil_div(mask_words_for(vecs, Width), warp_lanes);
  mask_size size{8 * groups, 0};
  typename Warp::template lanes<u32> word;
  GAPLESS_NO_UNROLL
  for (u32 group = 0; group < groups; ++group) {
    warp.each([&](u32 lane) {
      u32 bits = 0;
      GAPLESS_UNROLL
      for (u32 i = 0; i < vecs_per_word; ++i) {
        u32 const part = (i + lane) % vecs_per_word;  // staggered to reduce bank conflicts
        u32 const index = (group * warp_lanes + lane) * vecs_per_word + part;
        if (index >= vecs) continue;
        bits |= present(index, load<vec16>(work.values() + index * vec_bytes))
                << part * (vec_bytes / Width);
      }
      word[lane] = bits;
    });
    u32 const full = warp.ballot([&](u32 lane) { return word[lane] == ~0U; });
    u32 const mixed = warp.ballot([&](u32 lane) { return word[lane] != 0; }) & ~full;
    warp.each([&](u32 lane) {
      if (lane == 0) store(work.mask + 8 * group, join_words(mixed, full));
      if ((mixed >> lane & 1) == 0) return;
      store(work.mask + size.bytes + 4 * popcount(mixed & low_bits(lane)), word[lane]);
    });
    size.bytes += 4 * popcount(mixed);
    size.present += warp.sum([&](u32 lane) { return popcount(word[lane]); });
  }
  u32 const padded = round_up(size.bytes, vec_bytes);
  warp.for_each(padded - size.bytes, [&](u32 i) { work.mask[size.bytes + i] = 0; });
  return {padded, size.present};
}

/// Moves the present elements to the front of `values`, in order. The element before each row is
/// left as it was until that row has been tested.
template <u32 Width, class Warp, class Present>
GAPLESS_INLINE void drop_absent(Warp warp, u8* values, u32 vecs, Present const& present) {
  typename Warp::template lanes<u32> kept;
  typename Warp::template lanes<vec16> value;
  typename Warp::template lanes<u32> before;
  u32 moved = 0;
  GAPLESS_NO_UNROLL
  for (u32 first = 0; first < vecs; first += warp_lanes) {
    warp.each([&](u32 lane) {
      u32 const index = first + lane;
      value[lane] = index < vecs ? load<vec16>(values + index * vec_bytes) : vec16{};
      kept[lane] = index < vecs ? present(index, value[lane]) : 0;
      before[lane] = popcount(kept[lane]);
    });
    u32 const in_row = warp.scan(before);
    warp.each([&](u32 lane) {
      u8* into = values + (moved + before[lane]) * Width;
      GAPLESS_UNROLL
      for (u32 i = 0; i < vec_bytes / Width; ++i) {
        if ((kept[lane] >> i & 1) == 0) continue;
        store(into, element<Width>(value[lane], i));
        into += Width;
      }
    });
    moved += in_row;
  }
}

/// Expands the mask at the start of a payload of `bytes` into the workspace, with a prefix sum of
/// the present elements. Returns zeros if the mask does not fit in the payload.
template <class Warp>
GAPLESS_INLINE mask_size read_mask(Warp warp, decode_workspace& work, u8 const* payload, u32 bytes,
                                   u32 words) {
  u32 const groups = ceil_div(words, warp_lanes);
  mask_size size{8 * groups, 0};
  if (size.bytes > bytes) return {};
  u8 const* const stored = work.side();
  warp.cp_async(work.side(), payload, min(bytes, max_mask_bytes));
  warp.cp_async_wait();

  typename Warp::template lanes<u32> before;
  GAPLESS_NO_UNROLL
  for (u32 group = 0; group < groups; ++group) {
    u32 const mixed = load<u32>(stored + 8 * group);
    u32 const full = load<u32>(stored + 8 * group + 4);
    if (size.bytes + 4 * popcount(mixed) > bytes) return {};
    warp.each([&](u32 lane) {
      u32 const index = group * warp_lanes + lane;
      u32 word = (full >> lane & 1) != 0 ? ~0U : 0;
      if ((mixed >> lane & 1) != 0) {
        word = load<u32>(stored + size.bytes + 4 * popcount(mixed & low_bits(lane)));
      }
      if (index >= words) word = 0;
      store(work.mask_word(index), word);
      before[lane] = popcount(word);
    });
    u32 const in_group = warp.scan(before);
    warp.each([&](u32 lane) {
      u32 const index = group * warp_lanes + lane;
      store(work.present_before(index), static_cast<u16>(size.present + before[lane]));
      if (lane < warp_lanes - 1) return;
      store(work.present_before(index + 1), static_cast<u16>(size.present + in_group));
    });
    size.bytes += 4 * popcount(mixed);
    size.present += in_group;
  }
  return {round_up(size.bytes, vec_bytes), size.present};
}

/// Rebuilds vector `index` of the tile from the mask and the present elements in the ring buffer.
template <u32 Width>
GAPLESS_INLINE vec16 restore_zeros(decode_workspace& work, u32 index) {
  constexpr u32 count = vec_bytes / Width;
  u32 const word = load<u32>(work.mask_word(index * count / 32));
  u32 const first = index * count % 32;
  u32 next = load<u16>(work.present_before(index * count / 32)) + popcount(word & low_bits(first));
  vec16 value{};
  GAPLESS_UNROLL
  for (u32 i = 0; i < count; ++i) {
    if ((word >> first >> i & 1) == 0) continue;
    u8 const* const from = work.ring() + next++ * Width % decode_workspace::ring_bytes;
    put_element<Width>(value, i, load<unsigned_of<Width>>(from));
  }
  return value;
}

}  // namespace gapless::detail::lossless
