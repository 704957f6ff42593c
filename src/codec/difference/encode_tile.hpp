// Encoding one tile, by one warp, on either back end. tile.hpp shows the payload.
//
// The warp compares the two arrays a row of 32 vectors at a time, and appends the changes to a
// queue by stream compaction. Whenever the queue holds a whole batch, that is coded and written
// out. So each array is read once, and the workspace is small enough for many warps to hide that
// latency.
#pragma once

#include "codec/difference/tile.hpp"

namespace gapless::detail::difference {

struct alignas(vec16) encode_workspace {
  /// The longest batch has steps of 74 bits and gaps of 16.
  u8 batch[3072];

  // A ring that holds all of a batch but one change, and a row more.
  u8 steps[4096];
  u16 positions[1024];
};

template <class Step>
class change_queue {
 public:
  GAPLESS_INLINE explicit change_queue(encode_workspace& work) : work_{work} {}

  GAPLESS_INLINE void set(u32 index, u32 position, Step step) const {
    work_.positions[index % capacity] = static_cast<u16>(position);
    store(work_.steps + index % capacity * sizeof(Step), step);
  }

  [[nodiscard]] GAPLESS_INLINE Step step(u32 index) const {
    return load<Step>(work_.steps + index % capacity * sizeof(Step));
  }

  [[nodiscard]] GAPLESS_INLINE u32 gap(u32 index) const {
    return work_.positions[index % capacity] -
           (index == 0 ? 0 : work_.positions[(index - 1) % capacity] + 1U);
  }

 private:
  static constexpr u32 capacity = sizeof(encode_workspace::steps) / sizeof(Step);

  encode_workspace& work_;
};

/// Gives all lanes the best of the levels around the numbers' mean width, and returns it.
template <class Warp, class Lanes>
GAPLESS_INLINE u32 choose_level(Warp warp, Lanes& numbers, u32 count, u32 most_bits) {
  u32 const total = warp.sum([&](u32 lane) { return numbers[lane].total_width(); });
  u32 const mean = total / count;
  u32 best = ~0U;
  GAPLESS_NO_UNROLL
  for (u32 order = max(mean, 1) - 1; order <= min(mean + 1, most_bits) && total != 0; ++order) {
    u32 const bits = warp.sum([&](u32 lane) { return numbers[lane].lengths_under(order).total(); });
    best = min(best, bits << 8 | order);
  }
  u32 const level = total == 0 ? 0 : best % 256 + 1;
  warp.each_nosync([&](u32 lane) { numbers[lane].level = level; });
  return level;
}

/// Appends the level and the codes of number(i), for each i below `count`.
template <class Number, class Warp, class Read>
GAPLESS_INLINE void write_numbers(Warp warp, u32 count, u32 most_bits, u32 level_bits,
                                  bit_sink<Warp>& sink, Read const& number) {
  typename Warp::template lanes<coded_numbers<Number, lane_changes>> numbers;
  warp.each_nosync([&](u32 lane) {
    auto& own = numbers[lane];
    own.present = present_in_lane(count, lane);
    GAPLESS_UNROLL
    for (u32 i = 0; i < lane_changes; ++i)
      own.at[i] = (own.present >> i & 1) != 0 ? number(lane * share_of(count) + i) : 0;
  });
  sink.append(choose_level(warp, numbers, count, most_bits), level_bits);
  typename Warp::template lanes<code_lengths> lengths;
  warp.each_nosync([&](u32 lane) { lengths[lane] = numbers[lane].lengths(); });
  write_codes(warp, numbers, lengths, sink);
}

/// Codes `count` changes from `first`, and returns their size. They go to `to` if they fit in
/// `room`.
template <class Step, class Warp>
GAPLESS_OUTLINE u32 write_batch(encode_workspace& work, u32 first, u32 count, u32 element_bits,
                                u8* to, u32 room) {
  assume_shared(&work);
  assume_global(to);
  change_queue<Step> const queue{work};
  bit_sink<Warp> sink{work.batch, sizeof work.batch};
  sink.append(count - 1, field::count);
  write_numbers<u32>(Warp{}, count, gap_bits, field::gap_level, sink,
                     [&](u32 i) { return queue.gap(first + i); });
  write_numbers<Step>(Warp{}, count, element_bits, field::step_level, sink,
                      [&](u32 i) { return queue.step(first + i); });
  if (sink.bytes() <= room) Warp::for_each(sink.bytes(), [&](u32 at) { to[at] = work.batch[at]; });
  return sink.bytes();
}

/// Appends the changes in one row of vectors to the queue, from `end`. Returns how many there are.
template <u32 Width, class Step, class Warp, class Row>
GAPLESS_INLINE u32 enqueue_changes(Warp warp, change_queue<Step> const& queue, u32 end,
                                   u32 first_element, Row const& now, Row const& before) {
  constexpr u32 count = vec_bytes / Width;
  typename Warp::template lanes<u32> changed;
  u32 const any = warp.ballot([&](u32 lane) {
    changed[lane] = 0;
    GAPLESS_UNROLL
    for (u32 i = 0; i < count; ++i)
      changed[lane] |=
          element<Width>(now[lane], i) != element<Width>(before[lane], i) ? 1U << i : 0;
    return changed[lane] != 0;
  });
  if (any == 0) return 0;
  typename Warp::template lanes<u32> earlier;
  warp.each_nosync([&](u32 lane) { earlier[lane] = popcount(changed[lane]); });
  u32 const total = warp.scan(earlier);
  warp.each([&](u32 lane) {
    u32 index = end + earlier[lane];
    for (u32 left = changed[lane]; left != 0; left &= left - 1) {
      u32 const i = countr_zero(left);
      auto const from_element = [&](vec16 const& vec) {  // the higher bits are dropped below
        return static_cast<Step>((i * Width < 8 ? element<8>(vec, 0) : element<8>(vec, 1)) >>
                                 i * Width % 8 * 8);
      };
      Step const step = from_element(now[lane]) - from_element(before[lane]);
      queue.set(index++, first_element + lane * count + i, zigzag_within(step, 8 * Width) - 1);
    }
  });
  return total;
}

struct encoded_tile {
  u32 bytes;
  u64 checksum;  ///< The tile's part of the reference's.
};

template <u32 Width, class Warp>
GAPLESS_INLINE encoded_tile encode_elements(Warp warp, encode_workspace& work,
                                            compared_arrays const& arrays, u32 tile, u8* room) {
  using step = std::conditional_t<Width == 8, u64, u32>;
  constexpr u32 row_bytes = warp_lanes * vec_bytes;
  constexpr u32 prefetch_bytes = 4 * row_bytes;
  u64 const start = arrays.start_of(tile);
  u32 const bytes = arrays.bytes_in(tile);
  u8 const* const values = arrays.values + start;
  u8 const* const reference = arrays.reference + start;

  change_queue<step> const queue{work};
  typename Warp::template lanes<vec16> now;
  typename Warp::template lanes<vec16> before;
  typename Warp::template lanes<u64> checksum{};
  u32 coded = 0;
  u32 queued = 0;
  u32 written = 0;
  GAPLESS_NO_UNROLL
  for (u32 row_at = 0; row_at < bytes; row_at += row_bytes) {
    warp.each_nosync([&](u32 lane) {
      // Every fourth row prefetches the next four after these, a line for each lane.
      u32 const line_at = lane % 16 * 128;
      u8 const* const array = lane < 16 ? values : reference;
      if (row_at == 0 && line_at < bytes) warp.prefetch_l2(array + line_at);
      if (row_at % prefetch_bytes == 0 && row_at + prefetch_bytes + line_at < bytes)
        warp.prefetch_l2(array + row_at + prefetch_bytes + line_at);
      u32 const at = row_at + lane * vec_bytes;
      now[lane] = vec_within(values, at, bytes);
      before[lane] = vec_within(reference, at, bytes);
      if (at < bytes) checksum[lane] += vec_checksum(before[lane], start + at);
    });
    if (written >= bytes) continue;
    queued += enqueue_changes<Width>(warp, queue, queued, row_at / Width, now, before);
    u32 const least = row_at + row_bytes < bytes ? batch_changes : 1;
    while (queued - coded >= least && written < bytes) {
      u32 const count = min(queued - coded, batch_changes);
      written +=
          write_batch<step, Warp>(work, coded, count, 8 * Width, room + written, bytes - written);
      coded += count;
    }
  }
  if (written >= bytes) {
    warp.barrier();
    warp.for_each(ceil_div(bytes, vec_bytes), [&](u32 i) {
      u32 const at = i * vec_bytes;
      store_partial(room + at, vec_within(values, at, bytes), min(bytes - at, vec_bytes));
    });
  }
  return {min(written, bytes), warp.sum([&](u32 lane) { return checksum[lane]; })};
}

/// Writes a tile's payload to `room`, which can hold the raw values.
template <class Warp>
GAPLESS_INLINE encoded_tile encode_tile(Warp warp, encode_workspace& work,
                                        compared_arrays const& arrays, u32 tile, u8* room) {
  return with_width(arrays.width, [&](auto width) {
    return encode_elements<width>(warp, work, arrays, tile, room);
  });
}

}  // namespace gapless::detail::difference
