// The encoder of the `patched` mode (patched.hpp). One warp works on its tile in place:
//
//   1. It guesses the integers' range from one vector of each lane.
//   2. It leaves out the elements that repeat, if that saves more than their mask costs.
//   3. It maps the elements to integers, and takes their differences if those look smaller.
//   4. It finds the exact range of the numbers near the guess, and of the others, which become the
//      exceptions. That gives the payload's size.
//   5. It packs the fields over the numbers, and the exceptions into the workspace's head start.
//
// A tile with unmapped elements has only those as exceptions, and takes no differences.
//
// Invariant: with no element unmapped, a field is never wider than the integers' whole range needs,
// plus the bit that a difference can add.
#pragma once

#include "codec/lossless/dictionary.hpp"
#include "codec/lossless/encode_tile.hpp"
#include "codec/lossless/patched.hpp"

namespace gapless::detail::lossless {

/// What the encoder of a frame's `patched` tiles is given.
struct map_encoder {
  value_map map;
  dictionary_index index;
};

/// Where most of a tile's numbers lie: their zigzag distances from `centre` have up to `bits`.
template <class Bits>
struct number_window {
  Bits centre;
  u32 bits;
  u32 cost;  ///< Of the lanes' numbers, in bits.
};

/// From one number for each lane in `valid`, which is not 0.
template <class Bits, class Warp, class Lanes>
GAPLESS_INLINE number_window<Bits> guess_window(Warp warp, Lanes const& numbers, u32 valid) {
  auto const distance = [&](u32 lane, Bits centre) {
    return (valid >> lane & 1) != 0
               ? bit_width(common::zigzag_within<Bits>(numbers[lane] - centre, 8 * sizeof(Bits)))
               : 0;
  };
  number_window<Bits> best{0, 0, ~0U};
  GAPLESS_NO_UNROLL
  for (u32 from = 0; from < warp_lanes && valid >> from != 0; from += warp_lanes / 4) {
    Bits const centre = warp.broadcast(numbers, from + countr_zero(valid >> from));
    u32 const cost = warp.sum([&](u32 lane) { return distance(lane, centre); });
    if (cost < best.cost) best = {centre, 0, cost};
  }

  typename Warp::template lanes<u32> width;
  u32 const widest = warp.max([&](u32 lane) { return width[lane] = distance(lane, best.centre); });
  best.bits = widest + 1;  // for the numbers that the lanes have missed
  best.cost = popcount(valid) * widest;
  GAPLESS_NO_UNROLL
  for (u32 bits = widest; bits != 0;) {
    bits = warp.max([&](u32 lane) { return width[lane] < bits ? width[lane] : 0; });
    u32 const outside = popcount(warp.ballot([&](u32 lane) { return width[lane] > bits; }));
    u32 const cost = popcount(valid) * max(bits, 1) + outside * widest;
    if (cost < best.cost) best = {best.centre, bits + (outside < 4 ? 1 : 0), cost};
  }
  return best;
}

/// The least and the most of some signed distances, which may be none.
template <class Bits>
struct distance_range {
  using distance = std::make_signed_t<Bits>;
  distance low = static_cast<distance>(~Bits{0} / 2);
  distance high = -low - 1;

  GAPLESS_INLINE void include(Bits difference) {
    low = min(low, static_cast<distance>(difference));
    high = max(high, static_cast<distance>(difference));
  }

  [[nodiscard]] GAPLESS_INLINE Bits span() const {
    return high < low ? 0 : static_cast<Bits>(high) - static_cast<Bits>(low);
  }

  template <class Warp, class Lanes>
  static GAPLESS_INLINE distance_range reduce(Warp warp, Lanes const& ranges) {
    return {warp.min([&](u32 lane) { return ranges[lane].low; }),
            warp.max([&](u32 lane) { return ranges[lane].high; })};
  }
};

template <u32 Width, class Warp>
class patched_encoder {
 public:
  GAPLESS_INLINE patched_encoder(encode_workspace& work, map_encoder const& encoder, u32 vecs)
      : work_{work},
        encoder_{encoder},
        scale_{encoder.map.kind, encoder.map.exponent},
        vecs_{vecs} {}

  /// Returns false if the payload would have `limit` bytes or more. Either way it overwrites the
  /// tile.
  GAPLESS_INLINE bool encode(u32 limit, encoded_tile& tile) {
    do {
      if (!guess()) return false;
    } while (tile.mask_bytes == 0 && drop_repeats(tile));
    bool const has_unmapped = map_elements();
    number_window<bits> guessed = offsets_;
    if (has_unmapped) {
      header_.flags = patched_header::is_unmapped;
      guessed.bits = 8 * Width;
    } else if (steps_.cost + warp_lanes < offsets_.cost) {
      take_differences(steps_.centre);
      guessed = steps_;
    }
    fit(guessed);
    if (field_bits_ > 8 * Width) return false;

    tile.front_at = static_cast<u32>(work_.values() - work_.bytes - sizeof header_);
    tile.front_bytes = sizeof header_ + field_bytes(vecs_ * count, field_bits_);
    tile.column_bytes = header_.exception_bytes();
    tile.entry.bytes = tile.mask_bytes + tile.front_bytes + tile.column_bytes;
    if (tile.entry.bytes >= limit || tile.column_bytes > tile.front_at) return false;
    tile.entry.mode = tile_mode::patched;
    tile.entry.width = Width;
    tile.entry.count = field_bits_;
    pack(tile);
    return true;
  }

 private:
  using bits = unsigned_of<Width>;
  template <class T>
  using lanes = typename Warp::template lanes<T>;
  static constexpr u32 count = vec_bytes / Width;

  [[nodiscard]] GAPLESS_INLINE vec16 vec(u32 index) const {
    return load<vec16>(work_.values() + index * vec_bytes);
  }
  [[nodiscard]] GAPLESS_INLINE bits before_vec(u32 index) const {
    return load<bits>(work_.values() + index * vec_bytes - Width);
  }

  GAPLESS_INLINE bool find_integer(bits element, bits& integer) const {
    if (encoder_.map.kind != map_kind::dictionary) return scale_.find_integer(element, integer);
    u32 index = 0;
    bool const is_found = encoder_.index.find(element, index);
    integer = index;
    return is_found;
  }

  /// Returns false if no lane's first element is mapped.
  GAPLESS_INLINE bool guess() {
    lanes<bits> firsts;
    lanes<bits> steps;
    lanes<u32> mapped;
    repeats_ = popcount(Warp::ballot([&](u32 lane) {
      vec16 const value = vec(lane * vecs_ / warp_lanes ^ (vecs_ == tile_vecs ? lane % 8 : 0));
      mapped[lane] = 0;
      steps[lane] = firsts[lane] = 0;
      GAPLESS_NO_UNROLL
      for (u32 i = 0; i < 2; ++i) {
        bits integer = 0;
        mapped[lane] |=
            find_integer(i == 0 ? element<Width>(value, 0) : element<Width>(value, 1), integer)
                ? 1U << i
                : 0;
        steps[lane] = integer - firsts[lane];
        if (i == 0) firsts[lane] = integer;
      }
      return element<Width>(value, 0) == element<Width>(value, 1);
    }));
    u32 const valid = Warp::ballot([&](u32 lane) { return mapped[lane] % 2 != 0; });
    if (valid == 0) return false;
    offsets_ = guess_window<bits>(Warp{}, firsts, valid);
    bits_each_ = (offsets_.cost + (warp_lanes - popcount(valid)) * 8) / warp_lanes;
    bool const all_are_mapped = Warp::ballot([&](u32 lane) { return mapped[lane] != 3; }) == 0;
    steps_ = all_are_mapped ? guess_window<bits>(Warp{}, steps, ~0U) : offsets_;
    return true;
  }

  GAPLESS_INLINE bool drop_repeats(encoded_tile& tile) {
    if (repeats_ * bits_each_ <= warp_lanes / 2 && repeats_ < warp_lanes) return false;
    auto const changes = [&](u32 index, vec16 const& value) {
      bits before = index == 0 ? ~element<Width>(value, 0) : before_vec(index);
      u32 present = 0;
      GAPLESS_UNROLL
      for (u32 i = 0; i < count; ++i) {
        present |= element<Width>(value, i) != before ? 1U << i : 0;
        before = element<Width>(value, i);
      }
      return present;
    };
    mask_size const mask = write_mask<Width>(Warp{}, work_, vecs_, changes);
    if ((vecs_ * count - mask.present) * max(bits_each_, 1) <= 8 * (mask.bytes + vec_bytes))
      return false;
    drop_absent<Width>(Warp{}, work_.values(), vecs_, changes);

    // The last element fills its vector, so that the range does not grow.
    u8* const end = work_.values() + mask.present * Width;
    vecs_ = ceil_div(mask.present, count);
    Warp::for_each(vecs_ * count - mask.present,
                   [&](u32 i) { store(end + i * Width, load<bits>(end - Width)); });
    tile.entry.sparse_width = Width;
    tile.mask_bytes = mask.bytes;
    return true;
  }

  /// Calls body(index, its first bit in `unmapped_`) for each of a lane's vectors.
  template <class Body>
  GAPLESS_INLINE void for_each_vec(u32 lane, Body const& body) const {
    GAPLESS_UNROLL_BY(2)
    for (u32 index = lane, bit = 0; index < vecs_; index += warp_lanes, bit += count)
      body(index, bit);
  }

  /// Returns whether any element is unmapped. Those stay as they are.
  GAPLESS_INLINE bool map_elements() {
    if (encoder_.map.kind == map_kind::multiple && encoder_.map.exponent == 0) return false;
    Warp::barrier();
    Warp::each([&](u32 lane) {
      for_each_vec(lane, [&](u32 index, u32 bit) {
        vec16 const value = vec(index);
        vec16 numbers{};
        GAPLESS_UNROLL
        for (u32 i = 0; i < count; ++i) {
          bits integer = 0;
          bool const is_mapped = find_integer(element<Width>(value, i), integer);
          put_element<Width>(numbers, i, is_mapped ? integer : element<Width>(value, i));
          if (!is_mapped) unmapped_[lane] |= u64{1} << (bit + i);
        }
        store(work_.values() + index * vec_bytes, numbers);
      });
    });
    return Warp::ballot([&](u32 lane) { return unmapped_[lane] != 0; }) != 0;
  }

  /// From the last row to the first, so that the integer before a row is still there.
  GAPLESS_INLINE void take_differences(bits first_step) {
    header_.flags = patched_header::is_delta;
    auto const start = static_cast<bits>(element<Width>(vec(0), 0) - first_step);
    header_.start = start;
    lanes<vec16> steps;
    GAPLESS_NO_UNROLL
    for (u32 row = ceil_div(vecs_, warp_lanes); row-- > 0;) {
      Warp::each([&](u32 lane) {
        steps[lane] = {};
        if (row * warp_lanes + lane >= vecs_) return;
        for_each_element<Width, true>(
            work_.values(), row * warp_lanes + lane, start,
            [&](u32 i, bits step) { put_element<Width>(steps[lane], i, step); });
      });
      Warp::each([&](u32 lane) {
        store(work_.values() + row * row_bytes + lane * vec_bytes, steps[lane]);
      });
    }
  }

  /// Sets the header and the fields' width. From then on `unmapped_` marks all exceptions.
  GAPLESS_INLINE void fit(number_window<bits> const& guessed) {
    lanes<distance_range<bits>> near;
    lanes<distance_range<bits>> far;
    bits const largest = common::low_part(~bits{0}, guessed.bits);
    bits const reach = largest - largest / 2;
    u32 const exceptions = Warp::sum([&](u32 lane) {
      near[lane] = far[lane] = {};
      u32 found = 0;
      for_each_vec(lane, [&](u32 index, u32 bit) {
        vec16 const value = vec(index);
        auto const is_unmapped = static_cast<u32>(unmapped_[lane] >> bit);
        GAPLESS_UNROLL
        for (u32 i = 0; i < count; ++i) {
          bits const distance = element<Width>(value, i) - guessed.centre;
          if (distance + reach <= largest && (is_unmapped >> i & 1) == 0) [[likely]] {
            near[lane].include(distance);
          } else {
            far[lane].include(distance);
            unmapped_[lane] |= u64{1} << (bit + i);
            ++found;
          }
        }
      });
      return found;
    });
    auto fields = distance_range<bits>::reduce(Warp{}, near);
    field_bits_ = bit_width(fields.span());
    if (exceptions != 0) {
      auto const others = distance_range<bits>::reduce(Warp{}, far);
      distance_range<bits> const all{min(fields.low, others.low), max(fields.high, others.high)};
      u32 const with_escape = 1 + bit_width(fields.span() - fields.span() / 2);  // for span + 1
      u32 const patched_bits = vecs_ * count * with_escape + exceptions * bit_width(others.span());
      if (header_.flags == patched_header::is_unmapped ||
          patched_bits + 64 < vecs_ * count * bit_width(all.span())) {
        field_bits_ = with_escape;
        header_.exceptions = static_cast<u16>(exceptions);
        header_.exception_bits = static_cast<u8>(bit_width(others.span()));
        header_.exception_base = static_cast<bits>(guessed.centre + static_cast<bits>(others.low));
      } else {
        fields = all;
        field_bits_ = bit_width(all.span());
        unmapped_ = {};
      }
    }
    header_.base = static_cast<bits>(guessed.centre + static_cast<bits>(fields.low));
  }

  /// A row's fields are whole words, and are no longer than its numbers.
  GAPLESS_INLINE void pack(encoded_tile const& tile) {
    Warp::barrier();
    Warp::for_each(tile.column_bytes / vec_bytes,
                   [&](u32 i) { store(work_.bytes + i * vec_bytes, vec16{}); });
    Warp::for_each(1, [&](u32) { store(work_.bytes + tile.front_at, header_); });
    bits const escape = common::low_part(~bits{0}, field_bits_);
    u32 const row_words = count * field_bits_;
    u32 written = 0;
    lanes<vec16> numbers;
    lanes<u32> before;
    GAPLESS_NO_UNROLL
    for (u32 row = 0; row * warp_lanes < vecs_; ++row) {
      auto const escapes = [&](u32 lane) {
        return static_cast<u32>(unmapped_[lane] >> row * count) & low_bits(count);
      };
      u8* const words = work_.values() + 4 * row * row_words;
      Warp::each([&](u32 lane) { numbers[lane] = vec(row * warp_lanes + lane); });
      Warp::for_each(ceil_div(row_words, 2), [&](u32 i) { store(words + 8 * i, u64{0}); });
      Warp::each_nosync([&](u32 lane) {
        if (row * warp_lanes + lane >= vecs_) return;
        common::field_writer<Warp> out{words, lane * count * field_bits_};
        GAPLESS_UNROLL
        for (u32 i = 0; i < count; ++i) {
          auto const field = static_cast<bits>(element<Width>(numbers[lane], i) - header_.base);
          out.put((escapes(lane) >> i & 1) != 0 ? escape : field, field_bits_);
        }
        out.flush();
      });
      if (header_.exception_bits == 0 ||
          Warp::ballot([&](u32 lane) { return escapes(lane) != 0; }) == 0)
        continue;
      Warp::each_nosync([&](u32 lane) { before[lane] = popcount(escapes(lane)); });
      u32 const in_row = Warp::scan(before);
      Warp::each_nosync([&](u32 lane) {
        common::field_writer<Warp> out{work_.bytes,
                                       (written + before[lane]) * header_.exception_bits};
        GAPLESS_UNROLL
        for (u32 i = 0; i < count; ++i) {
          if ((escapes(lane) >> i & 1) != 0)
            out.put(static_cast<bits>(element<Width>(numbers[lane], i) - header_.exception_base),
                    header_.exception_bits);
        }
        out.flush();
      });
      written += in_row;
    }
    // The padding may reach past the last row's words.
    u32 const end = 4 * ceil_div(vecs_, warp_lanes) * row_words;
    Warp::for_each((round_up(end, vec_bytes) - end) / 4,
                   [&](u32 i) { store(work_.values() + end + 4 * i, u32{0}); });
  }

  encode_workspace& work_;
  map_encoder const& encoder_;
  scaler<Width> scale_;
  u32 vecs_;
  u32 repeats_ = 0;    // of the lanes' guesses
  u32 bits_each_ = 0;  // about what an element costs
  number_window<bits> offsets_{};
  number_window<bits> steps_{};
  lanes<u64> unmapped_{};  // a bit for each of a lane's elements
  patched_header header_{};
  u32 field_bits_ = 0;
};

/// About the size of the tile's payload in the best of the other modes.
template <class Warp>
GAPLESS_INLINE u32 size_without_patches(Warp warp, u8 const* values, u32 vecs,
                                        encode_table const& table) {
  choice const best = choose_mode(warp, values, vecs, table, table.symbol_width);
  return with_width(best.sparse_width, [&](auto width) {
    if constexpr (width > 1) {
      constexpr u32 count = vec_bytes / width;
      u32 const present = warp.sum([&](u32 lane) {
        return popcount(
            present_in<width>(load<vec16>(values + lane * vecs / warp_lanes * vec_bytes)));
      });
      return min(best.bytes, best.bytes * present / (warp_lanes * count) + vecs * count / 8);
    }
    return best.bytes;
  });
}

/// `encode_tile` for a frame that has a value map. It takes the other modes where they look
/// smaller, except in the tiles that pay for a dictionary.
template <class Warp>
GAPLESS_INLINE encoded_tile encode_mapped_tile(Warp warp, encode_workspace& work, u8 const* input,
                                               u32 bytes, encode_table const& table,
                                               map_encoder const& encoder, u64 tile_index) {
  bool const must_shrink =
      encoder.map.entries != 0 && tile_index < paying_tiles && bytes == tile_bytes;
  warp.cp_async_wait();
  u32 const vecs = pad_to_vecs(warp, work.values(), bytes);
  u32 const limit = must_shrink ? bytes : size_without_patches(warp, work.values(), vecs, table);
  if (limit > sizeof(patched_header)) {
    encoded_tile tile;
    if (encoder.map.width == 8 ? patched_encoder<8, Warp>{work, encoder, vecs}.encode(limit, tile)
                               : patched_encoder<4, Warp>{work, encoder, vecs}.encode(limit, tile))
      return tile;
    warp.barrier();
    fetch_tile(warp, work, input, bytes);
  }
  return encode_tile(warp, work, input, bytes, table);
}

}  // namespace gapless::detail::lossless
