// The `patched` mode and its decoder: patched frame of reference (PFOR; Zukowski, Heman, Nes and
// Boncz, 2006) on the integers of the frame's value map (value_map.hpp).
//
//   payload := mask        optional: the elements that differ from the one before (sparse.hpp)
//              header
//              fields      one for each element, of the index entry's `count` bits; padded
//              exceptions  one for each field of all ones, if there are any; padded
//
// So one mode serves decimals, few distinct values, outliers, null sentinels and runs, and any mix
// of them. A lane takes one vector of each row, and finds its exceptions by a prefix sum.
#pragma once

#include "codec/common/bit_stream.hpp"
#include "codec/lossless/row_sink.hpp"
#include "codec/lossless/value_map.hpp"

namespace gapless::detail::lossless {

struct alignas(vec16) patched_header {
  static constexpr u8 is_delta = 1;  ///< The numbers are differences between neighbouring integers.
  static constexpr u8 is_unmapped = 2;  ///< An exception is an element itself, and not a number.

  u64 base;            ///< Added to a field.
  u64 exception_base;  ///< Added to an exception.
  u64 start;           ///< The integer before the first, under `is_delta`.
  u16 exceptions;
  u8 exception_bits;
  u8 flags;
  u32 reserved;

  [[nodiscard]] constexpr u32 exception_bytes() const {
    return round_up(ceil_div(u32{exceptions} * exception_bits, 8), vec_bytes);
  }
};

constexpr u32 field_bytes(u32 elements, u32 bits) {
  return round_up(ceil_div(elements * bits, 8), vec_bytes);
}

/// What a frame's `patched` tiles share. The dictionary has been found to lie in the frame.
struct frame_map {
  value_map map;
  u8 const* dictionary;
};

/// Decodes a payload's vectors a row at a time.
template <u32 Width, class Warp>
class patched_reader {
 public:
  using bits = unsigned_of<Width>;
  using row = typename Warp::template lanes<vec16>;

  GAPLESS_INLINE patched_reader(patched_header const& header, frame_map const& shared,
                                u32 field_bits, common::bit_source const& fields,
                                common::bit_source const& exceptions)
      : header_{header},
        shared_{shared},
        scale_{shared.map.kind, shared.map.exponent},
        field_bits_{field_bits},
        fields_{fields},
        exceptions_{exceptions},
        carried_{static_cast<bits>(header.start)} {}

  /// The row that starts at vector `first` of `vecs`.
  GAPLESS_INLINE void read(u32 first, u32 vecs, row& decoded) {
    typename Warp::template lanes<numbers> own;
    bits const escape = common::low_part(~bits{0}, field_bits_);
    u32 const with_escapes = Warp::ballot([&](u32 lane) {
      own[lane].escapes = 0;
      GAPLESS_UNROLL
      for (u32 i = 0; i < count; ++i) {
        u32 const at = fields_.position() + ((first + lane) * count + i) * field_bits_;
        bits const field =
            (field_bits_ > 32 ? fields_.peek_value<bits>(at) : fields_.peek(at)) & escape;
        own[lane].at[i] = field + static_cast<bits>(header_.base);
        own[lane].escapes |= field == escape ? 1U << i : 0;
      }
      if (header_.exceptions == 0 || first + lane >= vecs) own[lane].escapes = 0;
      return own[lane].escapes != 0;
    });
    if (with_escapes != 0) patch(own);
    if ((header_.flags & patched_header::is_delta) != 0) sum_up(own);
    Warp::each_nosync([&](u32 lane) {
      u32 const unmapped =
          (header_.flags & patched_header::is_unmapped) != 0 ? own[lane].escapes : 0;
      bits elements[count];
      u32 const lost = unmap(own[lane].at, elements);
      if (first + lane < vecs) lost_[lane] |= lost & ~unmapped;
      decoded[lane] = {};
      GAPLESS_UNROLL
      for (u32 i = 0; i < count; ++i)
        put_element<Width>(decoded[lane], i,
                           (unmapped >> i & 1) != 0 ? own[lane].at[i] : elements[i]);
    });
  }

  /// Whether all that was read made sense, once every row has been.
  [[nodiscard]] GAPLESS_INLINE bool is_valid() const {
    return used_ == header_.exceptions &&
           Warp::ballot([&](u32 lane) { return lost_[lane] != 0; }) == 0;
  }

 private:
  static constexpr u32 count = vec_bytes / Width;

  struct numbers {
    bits at[count];
    u32 escapes;
  };

  template <class Lanes>
  GAPLESS_INLINE void patch(Lanes& own) {
    typename Warp::template lanes<u32> before;
    Warp::each_nosync([&](u32 lane) { before[lane] = popcount(own[lane].escapes); });
    u32 const in_row = Warp::scan(before);
    Warp::each_nosync([&](u32 lane) {
      u32 at = exceptions_.position() + (used_ + before[lane]) * header_.exception_bits;
      GAPLESS_UNROLL
      for (u32 i = 0; i < count; ++i) {
        if ((own[lane].escapes >> i & 1) == 0) continue;
        own[lane].at[i] =
            static_cast<bits>(header_.exception_base) +
            common::low_part(exceptions_.peek_value<bits>(at), header_.exception_bits);
        at += header_.exception_bits;
      }
    });
    used_ += in_row;
  }

  template <class Lanes>
  GAPLESS_INLINE void sum_up(Lanes& own) {
    typename Warp::template lanes<bits> before;
    Warp::each_nosync([&](u32 lane) {
      GAPLESS_UNROLL
      for (u32 i = 1; i < count; ++i) own[lane].at[i] += own[lane].at[i - 1];
      before[lane] = own[lane].at[count - 1];
    });
    bits const in_row = Warp::scan(before);
    Warp::each_nosync([&](u32 lane) {
      GAPLESS_UNROLL
      for (bits& number : own[lane].at) number += carried_ + before[lane];
    });
    carried_ += in_row;
  }

  /// Returns a bit for each integer that is past the dictionary's end.
  GAPLESS_INLINE u32 unmap(bits const (&integers)[count], bits (&elements)[count]) const {
    u32 lost = 0;
    if (shared_.map.kind == map_kind::dictionary) {
      GAPLESS_UNROLL
      for (u32 i = 0; i < count; ++i) {
        bool const is_there = integers[i] < shared_.map.entries;
        elements[i] = is_there ? static_cast<bits>(load_u64_inline(
                                     shared_.dictionary + 8 * static_cast<u32>(integers[i])))
                               : 0;
        lost |= is_there ? 0 : 1U << i;
      }
    } else {
      GAPLESS_UNROLL
      for (u32 i = 0; i < count; ++i) elements[i] = scale_.element_of(integers[i]);
    }
    return lost;
  }

  patched_header header_;
  frame_map shared_;
  scaler<Width> scale_;
  u32 field_bits_;
  common::bit_source fields_;
  common::bit_source exceptions_;
  bits carried_;
  u32 used_ = 0;
  typename Warp::template lanes<u32> lost_{};
};

/// Vector `index` of a tile with a mask, whose present elements are at `values`. Each other element
/// repeats the one before it.
template <u32 Width>
GAPLESS_INLINE vec16 restore_repeats(decode_workspace& work, u8 const* values, u32 index) {
  constexpr u32 count = vec_bytes / Width;
  u32 const word = load<u32>(work.mask_word(index * count / 32));
  u32 const first = index * count % 32;
  u32 seen = load<u16>(work.present_before(index * count / 32)) + popcount(word & low_bits(first));
  vec16 value{};
  GAPLESS_UNROLL
  for (u32 i = 0; i < count; ++i) {
    seen += word >> first >> i & 1;
    put_element<Width>(value, i, load<unsigned_of<Width>>(values + (seen - 1) * Width));
  }
  return value;
}

/// Writes a tile whose decoded elements are at the front of the workspace.
template <u32 Width, class Warp>
GAPLESS_INLINE void put_staged_rows(decode_workspace& work, tile_target target) {
  bool const has_mask = target.sparse_width != 1;
  target.sparse_width = 1;
  row_sink<Warp> sink{work, target};
  typename Warp::template lanes<vec16> values{};
  GAPLESS_NO_UNROLL
  for (u32 row = 0; row * row_bytes < target.bytes; ++row) {
    Warp::each_nosync([&](u32 lane) {
      u32 const index = row * warp_lanes + lane;
      if (index * vec_bytes >= target.bytes) return;
      values[lane] = has_mask ? restore_repeats<Width>(work, work.payload(), index)
                              : load<vec16>(work.payload() + index * vec_bytes);
    });
    sink.put(row, values);
  }
}

/// `data` is the payload after its mask, which is in the workspace if the tile has one.
///
/// The fields are staged at the end of the workspace's payload and ring, with the exceptions if
/// those are no longer than the ring. A whole tile with no mask goes straight to the output. Any
/// other is decoded to the workspace's front, and never catches up with the fields. So the loop
/// over the rows makes no call, around which its state would spill.
template <u32 Width, class Warp>
GAPLESS_OUTLINE bool decode_patched(decode_workspace& work, tile_target target, frame_map shared,
                                    u8 const* data, u32 bytes, u32 vecs, u32 field_bits) {
  assume_shared(&work);
  assume_global(shared.dictionary);
  assume_global(target.out);
  bool const has_mask = target.sparse_width != 1;
  u32 const exceptions_at =
      sizeof(patched_header) + field_bytes(vecs * (vec_bytes / Width), field_bits);
  if (field_bits > 8 * Width || exceptions_at > bytes) return false;
  if (has_mask && (target.sparse_width != Width || load<u32>(work.mask_word(0)) % 2 == 0))
    return false;
  u32 const staged_bytes =
      bytes - exceptions_at <= decode_workspace::ring_bytes ? bytes : exceptions_at;
  u8* const staged = work.ring() + decode_workspace::ring_bytes - staged_bytes;
  Warp::cp_async(staged, data, staged_bytes);
  Warp::cp_async_wait();
  auto const header = load<patched_header>(staged);
  if (header.exception_bits > 8 * Width || header.flags > patched_header::is_unmapped ||
      header.reserved != 0 || bytes != exceptions_at + header.exception_bytes())
    return false;

  // A source is never empty, so each of these starts within the part before its own.
  common::bit_source field_source{staged, exceptions_at};
  common::bit_source exception_source{staged_bytes == bytes ? staged : data, bytes};
  field_source.skip(8 * sizeof header);
  exception_source.skip(8 * exceptions_at);
  patched_reader<Width, Warp> reader{header, shared, field_bits, field_source, exception_source};
  bool const is_direct = target.is_regular();
  u8* const out = is_direct ? target.out : work.payload();
  typename Warp::template lanes<vec16> decoded;
  GAPLESS_NO_UNROLL
  for (u32 row = 0; row * warp_lanes < vecs; ++row) {
    reader.read(row * warp_lanes, vecs, decoded);
    Warp::barrier();
    Warp::each([&](u32 lane) { store(out + row * row_bytes + lane * vec_bytes, decoded[lane]); });
  }
  bool const is_valid = reader.is_valid();
  if (!is_direct) put_staged_rows<Width, Warp>(work, target);
  return is_valid;
}

}  // namespace gapless::detail::lossless
