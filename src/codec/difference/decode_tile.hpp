// Decoding one tile, by one warp, on either back end. tile.hpp shows the payload.
//
// There is no workspace. The output first gets the reference's values, unless it is the reference,
// and each change is then added where it lies. So in place, only changes and raw tiles are written.
//
// Nothing in the frame is trusted. A payload is read only after it is found to lie in the frame,
// and a batch is applied only after its last position is found to lie in the tile.
#pragma once

#include "codec/difference/tile.hpp"

namespace gapless::detail::difference {

struct decode_job : compared_arrays {
  expected_frame frame;

  [[nodiscard]] static decode_job of(decode_request const& request) {
    return {compared_arrays::of(request.desc, request.out.data, request.reference), request.frame};
  }

  [[nodiscard]] constexpr bool is_in_place() const { return values == reference; }

  /// With no output, the reference is only checked.
  [[nodiscard]] constexpr bool copies() const { return values != nullptr && !is_in_place(); }

  [[nodiscard]] GAPLESS_INLINE u64 stored_checksum() const {
    return load_u64(frame.bytes + layout.preface_at());
  }
};

/// Returns the tile's part of the reference's checksum, and copies it to the output if there is
/// one.
template <class Warp>
GAPLESS_INLINE u64 read_reference(Warp warp, compared_arrays const& arrays, u32 tile, bool copies) {
  constexpr u32 at_once = 4;
  constexpr u32 row_bytes = warp_lanes * vec_bytes;
  u64 const start = arrays.start_of(tile);
  u32 const bytes = arrays.bytes_in(tile);
  u64 const checksum = warp.sum([&](u32 lane) {
    u64 sum = 0;
    GAPLESS_NO_UNROLL
    for (u32 first = lane * vec_bytes; first < bytes; first += at_once * row_bytes) {
      vec16 vecs[at_once];
      GAPLESS_UNROLL
      for (u32 i = 0; i < at_once; ++i)
        vecs[i] = vec_within(arrays.reference + start, first + i * row_bytes, bytes);
      GAPLESS_UNROLL
      for (u32 i = 0; i < at_once; ++i) {
        u32 const at = first + i * row_bytes;
        if (at >= bytes) break;
        sum += vec_checksum(vecs[i], start + at);
        if (!copies) continue;
        u8* const to = arrays.values + start + at;
        assume_global(to);
        at + vec_bytes <= bytes ? store(to, vecs[i]) : store_partial(to, vecs[i], bytes - at);
      }
    }
    return sum;
  });
  warp.barrier();
  return checksum;
}

template <class Warp, class Lanes>
GAPLESS_INLINE bool read_numbers(Warp warp, Lanes& numbers, u32 count, u32 most_bits,
                                 u32 level_bits, bit_source& source) {
  u32 const level = source.take(level_bits);
  warp.each_nosync([&](u32 lane) {
    numbers[lane].present = present_in_lane(count, lane);
    numbers[lane].level = level;
  });
  return read_codes(warp, numbers, most_bits, source);
}

/// Adds the payload's changes to the tile's `elements`. Returns false if it is damaged.
template <class Step, class Warp>
GAPLESS_INLINE bool apply_changes(Warp warp, u8* values, u32 elements, u32 width,
                                  bit_source source) {
  typename Warp::template lanes<coded_numbers<u32, lane_changes>> gaps;
  typename Warp::template lanes<coded_numbers<Step, lane_changes>> steps;
  typename Warp::template lanes<u32> before;
  for (u32 next = 0; source.position() < source.end();
       source.seek(round_up(source.position(), 8))) {
    u32 const count = source.take(field::count) + 1;
    if (!read_numbers(warp, gaps, count, gap_bits, field::gap_level, source) ||
        !read_numbers(warp, steps, count, 8 * width, field::step_level, source))
      return false;
    warp.each_nosync([&](u32 lane) {  // the gaps become positions, from the lane's first
      u32 passed = 0;
      GAPLESS_UNROLL
      for (u32 i = 0; i < lane_changes; ++i) {
        gaps[lane].at[i] = passed += gaps[lane].at[i];
        passed += gaps[lane].present >> i & 1;
      }
      before[lane] = passed;
    });
    u32 const first = next;
    next += warp.scan(before);
    if (next > elements) return false;

    auto const add = [&]<class Element>(Element) {
      warp.each_nosync([&](u32 lane) {
        u8* const from = values + (first + before[lane]) * sizeof(Element);
        Element old[lane_changes] = {};  // all are loaded before any is stored
        GAPLESS_UNROLL
        for (u32 i = 0; i < lane_changes; ++i) {
          if ((gaps[lane].present >> i & 1) != 0)
            old[i] = load<Element>(from + gaps[lane].at[i] * sizeof(Element));
        }
        GAPLESS_UNROLL
        for (u32 i = 0; i < lane_changes; ++i) {
          if ((gaps[lane].present >> i & 1) == 0) continue;
          auto const step = static_cast<Step>(unzigzag(steps[lane].at[i] + 1));
          store(from + gaps[lane].at[i] * sizeof(Element), static_cast<Element>(old[i] + step));
        }
      });
    };
    with_value_type<Step>(width, add);
  }
  return true;
}

/// The output already holds the reference's values. `frame_bytes` is from the checked header.
template <class Warp>
GAPLESS_INLINE errc decode_tile(Warp warp, decode_job const& job, u64 frame_bytes, u32 tile) {
  u32 const bytes = job.bytes_in(tile);
  payload_place const place = find_payload(warp, job.frame.bytes, job.layout, tile);
  if (!place.is_valid(job.layout, frame_bytes, bytes)) return errc::corrupt;
  if (place.bytes == 0) return errc::ok;
  u8 const* const payload = job.frame.bytes + job.layout.payloads_at() + place.offset;
  u8* const values = job.values + job.start_of(tile);
  assume_global(payload);
  assume_global(values);
  bit_source const source{payload, place.bytes};
  if (place.bytes == bytes) {
    warp.for_each(bytes / 4,
                  [&](u32 i) { store(values + 4 * i, source.peek(source.position() + 32 * i)); });
    warp.for_each(bytes % 4, [&](u32 i) { values[bytes - 1 - i] = payload[bytes - 1 - i]; });
    return errc::ok;
  }
  warp.prefetch_l1(payload, place.bytes);
  bool const is_valid =
      job.width == 8 ? apply_changes<u64>(warp, values, bytes / 8, 8, source)
                     : apply_changes<u32>(warp, values, bytes / job.width, job.width, source);
  return is_valid ? errc::ok : errc::corrupt;
}

}  // namespace gapless::detail::difference
