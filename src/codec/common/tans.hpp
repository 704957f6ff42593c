// The entropy coder of all bounded codecs: tabled asymmetric numeral systems (tANS; Duda, 2013).
// Names follow FSE, which is zstd's tANS. The tables are fixed (fixed_tables.hpp).
//
// One warp codes one tile's integers. Each lane codes two active groups as an independent stream.
//
//   integers := map          the groups' classes (groups.hpp); nothing follows if all are zero
//               tail_shape
//               lengths      a width, then the length in bits of each stream except the last
//               streams      a state; then for each quad: the state's new bits after each symbol,
//                            each value's uncoded bits, and an Exp-Golomb code for each escape
//
// A stream costs about two bytes, so a sparse tile has only one or two, and groups of zeros take no
// time at all. The encoder keeps each stream in the lane's local memory until all lengths are
// known.
//
// Invariants
//   - Encoding leaves the integers in the workspace, where the inverse transform needs them.
//   - Decoding trusts nothing. Any 8 bits are a valid state, and every loop is bounded by the tile.
#pragma once

#include "codec/common/fixed_tables.hpp"
#include "codec/common/groups.hpp"

namespace gapless::detail::common {

inline constexpr u32 stream_groups = tile_groups / warp_lanes;

/// The lowest frequencies fall off fastest, so they always take the heaviest tails.
GAPLESS_INLINE u32 table_for(integer_context const& tile, u32 tail_shape, u32 group,
                             u32 group_class) {
  return table_of(tile.is_cosine && group == 0 ? tail_shapes - 1 : tail_shape, group_class);
}

/// Which cells of a quad have integers, as a bit for each.
struct coded_cells {
  u32 bits;

  [[nodiscard]] constexpr bool has(u32 i) const { return (bits >> i & 1) != 0; }

  /// How many of the cells before cell `i` have one. It is a sum, which a compiler can fold.
  [[nodiscard]] constexpr u32 before(u32 i) const {
    u32 const earlier = bits & ((1U << i) - 1);
    return earlier - (earlier >> 1) - (earlier >> 2) - (earlier >> 3);
  }
  [[nodiscard]] constexpr u32 count() const { return before(4); }
};

/// One lane's stream. ANS is last in, first out, so it grows from its end.
class stream_writer {
 public:
  /// In words. Only a tile that coding could barely shrink needs more, and it is not coded.
  static constexpr u32 capacity = 192;
  struct buffer {
    u32 words[capacity];
  };

  [[nodiscard]] GAPLESS_INLINE u32 length() const { return 32 * filled_ + pending_bits_; }
  [[nodiscard]] GAPLESS_INLINE bool fits() const { return filled_ < capacity; }

  GAPLESS_INLINE void prepend(buffer& storage, u32 bits, u32 count) {
    pending_ = pending_ << count | bits;
    pending_bits_ += count;
    if (pending_bits_ < 32) return;
    pending_bits_ -= 32;
    storage.words[min(filled_++, capacity - 1)] = static_cast<u32>(pending_ >> pending_bits_);
  }

  /// Copies the stream to bit `start` of the sink. Local memory has the latency of global memory,
  /// so the loads are issued 16 at a time.
  template <class Warp>
  GAPLESS_INLINE void copy(buffer const& storage, bit_sink<Warp> const& sink, u32 start) const {
    sink.put(start, static_cast<u32>(pending_) & low_bits(pending_bits_));
    u32 const at = start + pending_bits_;
    u32 previous = 0;
    constexpr u32 batch = 16;
    GAPLESS_NO_UNROLL
    for (u32 first = 0; first <= filled_; first += batch) {
      u32 words[batch];
      GAPLESS_UNROLL
      for (u32 i = 0; i < batch; ++i)
        words[i] = first + i < filled_ ? storage.words[filled_ - 1 - first - i] : 0;
      GAPLESS_UNROLL
      for (u32 i = 0; i < batch; ++i) {
        sink.put_word(at / 32 + first + i, funnel_shift_left(previous, words[i], at));
        previous = words[i];
      }
    }
  }

 private:
  u64 pending_ = 0;
  u32 pending_bits_ = 0;
  u32 filled_ = 0;
};

/// All that coding a quad needs which does not depend on the coder's state.
struct quad_symbols {
  i32 whole[4];
  u32 entry[4];
  coded_cells coded;

  GAPLESS_INLINE quad_symbols(quad const& values, coded_cells cells, encode_table const& table,
                              u32 uncoded)
      : coded{cells} {
    GAPLESS_UNROLL
    for (u32 i = 0; i < 4; ++i) {
      whole[i] = coded.has(i) ? static_cast<i32>(values[i]) : 0;
      entry[i] =
          coded.has(i) ? table.symbol_tt[min(static_cast<u32>((whole[i] >> uncoded) + 7), 15)] : 0;
    }
  }

  [[nodiscard]] GAPLESS_INLINE bool has_escapes() const {
    return ((entry[0] | entry[1] | entry[2] | entry[3]) & encode_table::escape_flag) != 0;
  }

  /// Writes the escapes and the uncoded bits. The loops are kept short, since the whole warp waits
  /// while any lane is in them.
  template <class Prepend>
  GAPLESS_INLINE void write_extras(u32 uncoded, Prepend const& prepend) const {
    auto const value = [a = whole[0], b = whole[1], c = whole[2], d = whole[3]](u32 i) {
      return i < 2 ? (i == 0 ? a : b) : (i == 2 ? c : d);
    };
    u32 const mask = (1U << uncoded) - 1;
    if (has_escapes() || uncoded > 8) [[unlikely]] {
      u32 escapes = 0;
      GAPLESS_UNROLL
      for (u32 i = 0; i < 4; ++i)
        escapes |= (entry[i] & encode_table::escape_flag) != 0 ? 1 << i : 0;
      while (escapes != 0) {
        u32 const last = bit_width(escapes) - 1;
        escapes ^= 1 << last;
        golomb_code const code{zigzag(value(last) >> uncoded), 3};
        prepend(code.tail << 1 | 1, code.tail_bits + 1);
        prepend(0, code.zeros);
      }
      if (uncoded > 8) {
        GAPLESS_NO_UNROLL
        for (u32 i = 4; i-- > 0;) {
          if (coded.has(i)) prepend(value(i) & mask, uncoded);
        }
        return;
      }
    }
    u32 bits = 0;
    GAPLESS_UNROLL
    for (u32 i = 0; i < 4; ++i)
      bits |= coded.has(i) ? (whole[i] & mask) << coded.before(i) * uncoded : 0;
    prepend(bits, coded.count() * uncoded);
  }

  /// `state` is 0 to 255.
  template <class Prepend>
  GAPLESS_INLINE void write_symbols(encode_table const& table, u32& state,
                                    Prepend const& prepend) const {
    u32 bits = 0;
    u32 length = 0;
    GAPLESS_UNROLL
    for (u32 i = 3; i < 4; --i) {
      if (!coded.has(i)) continue;
      u32 const nb_bits_out = ((state << 16) + entry[i]) >> 25;
      u32 const rest = (tans_states + state) >> nb_bits_out;
      bits = ((bits - rest) << nb_bits_out) + tans_states + state;
      length += nb_bits_out;
      state = table.state_table[rest + (entry[i] & encode_table::offset_mask) - tans_states];
    }
    prepend(bits, length);
  }
};

/// Codes the active groups [first, end).
template <class Prepend>
GAPLESS_INLINE void encode_stream(workspace const& work, integer_context const& tile,
                                  table_set<encode_table> const& coders, u32 tail_shape, u32 first,
                                  u32 end, Prepend const& prepend) {
  u32 state = 0;
  GAPLESS_NO_UNROLL
  for (u32 active_index = end; active_index-- > first;) {
    u32 const group = work.active[active_index];
    encode_table const& table =
        coders.tables[table_for(tile, tail_shape, group, work.classes[group])];
    u32 const uncoded = uncoded_bits_of(work.classes[group]);
    u32 const base = tile.groups().offset_of(group);
    with_coded_cells(work, tile, [&](auto const& coded_at) {
      // Each look-up of the state waits for the one before. The next quad's symbols and the load
      // of the quad after that fill those waits.
      auto const offset_of = [&](u32 i) { return base ^ work.group_offsets[i % group_quads]; };
      u32 offset = offset_of(group_quads - 1);
      quad_symbols symbols{work.at_offset(offset), {coded_at(offset)}, table, uncoded};
      offset = offset_of(group_quads - 2);
      quad values = work.at_offset(offset);
      GAPLESS_NO_UNROLL
      for (u32 i = group_quads; i-- > 0;) {
        if (uncoded != 0 || symbols.has_escapes()) symbols.write_extras(uncoded, prepend);
        quad_symbols const next{values, {coded_at(offset)}, table, uncoded};
        offset = offset_of(i - 2);
        values = work.at_offset(offset);
        symbols.write_symbols(table, state, prepend);
        symbols = next;
      }
    });
  }
  prepend(state, table_log);
}

/// Writes the workspace's integers, whose classes are set. Returns the number of active groups.
template <class Warp>
GAPLESS_INLINE u32 write_integers(Warp warp, workspace& work, integer_context const& tile,
                                  table_set<encode_table> const& coders, u32 tail_shape,
                                  bit_sink<Warp>& sink) {
  u32 const active = write_class_map(warp, work, sink);
  if (active == 0) return 0;
  u32 const streams = ceil_div(active, stream_groups);

  typename Warp::template lanes<stream_writer::buffer> buffers;
  typename Warp::template lanes<stream_writer> out{};
  typename Warp::template lanes<u32> length;
  warp.each_nosync([&](u32 lane) {
    u32 const first = lane * stream_groups;
    stream_writer writer;
    if (lane < streams) {
      encode_stream(work, tile, coders, tail_shape, first, min(first + stream_groups, active),
                    [&](u32 bits, u32 count) { writer.prepend(buffers[lane], bits, count); });
    }
    out[lane] = writer;
    length[lane] = writer.length();
  });
  if (warp.ballot([&](u32 lane) { return !out[lane].fits(); }) != 0) sink.abandon();
  u32 const width =
      bit_width(warp.max([&](u32 lane) { return lane + 1 < streams ? length[lane] : 0; }));
  sink.append(tail_shape, field::tail_shape);
  if (streams > 1) sink.append(width, field::length_width);
  u32 const lengths_at = sink.reserve((streams - 1) * width);
  auto start = length;
  u32 const streams_at = sink.reserve(warp.scan(start));
  if (!sink.fits()) return active;

  warp.each([&](u32 lane) {
    if (lane >= streams) return;
    if (lane + 1 < streams) sink.put(lengths_at + lane * width, length[lane]);
    out[lane].copy(buffers[lane], sink, streams_at + start[lane]);
  });
  return active;
}

/// The two words that hold a stream's next 32 bits. A quad's symbols depend on one another, so with
/// these in registers that chain does not start with a load.
struct stream_window {
  u32 low;
  u32 high;

  [[nodiscard]] static GAPLESS_INLINE stream_window at(bit_source const& in, u32 words_ahead = 0) {
    u32 const index = in.position() / 32 + words_ahead;
    return {in.word(index), in.word(index + 1)};
  }

  [[nodiscard]] GAPLESS_INLINE u32 peek(bit_source const& in) const {
    return funnel_shift_right(low, high, in.position());
  }

  /// Skips up to 32 bits, and takes any new word from `next`.
  GAPLESS_INLINE void skip(bit_source& in, u32 count, [[maybe_unused]] stream_window& next) {
#ifdef __CUDACC__
    // These shifts are by 0 or 32. From a select, ptxas would make a late, predicated load.
    u32 const shift = (in.skip(count) % 32 + count) & 32;
    *this = {__funnelshift_rc(low, high, shift), __funnelshift_rc(high, next.low, shift)};
    next.low = __funnelshift_rc(next.low, next.high, shift);
#else  // where a load is quicker
    in.skip(count);
    *this = at(in);
#endif
  }
};

/// Appends to each `coded` value its uncoded bits, which take() supplies.
template <class Take>
GAPLESS_INLINE void append_uncoded(coded_cells coded, u32 uncoded, i32 (&value)[4],
                                   Take const& take) {
  GAPLESS_UNROLL
  for (u32 i = 0; i < 4; ++i) {
    if (coded.has(i)) value[i] = static_cast<i32>(static_cast<u32>(value[i]) << uncoded | take());
  }
}

/// Replaces the escapes, which stand above the values' uncoded bits. The loop visits only those, so
/// that lanes whose escapes are in different cells go through it together.
GAPLESS_INLINE void read_escapes(u32 uncoded, i32 (&value)[4], bit_source& in,
                                 stream_window& window) {
  u32 pending = 0;
  GAPLESS_UNROLL
  for (u32 i = 0; i < 4; ++i) pending |= value[i] >> uncoded == escape ? 1U << i : 0;
  while (pending != 0) {
    u32 const first = pending & (0 - pending);
    pending ^= first;
    u32 const change = static_cast<u32>(unzigzag(in.take_golomb(3, window.peek(in))) ^ escape);
    window = stream_window::at(in);
    GAPLESS_UNROLL
    for (u32 i = 0; i < 4; ++i)
      value[i] ^= static_cast<i32>(first == 1U << i ? change << uncoded : 0);
  }
}

/// Decodes the `coded` cells of a quad, and sets the rest to zero. `state` is 0 to 255.
GAPLESS_INLINE quad decode_quad(coded_cells coded, decode_table const& table, u32 uncoded,
                                u32& state, bit_source& in, stream_window& window) {
  stream_window next = stream_window::at(in, 2);
  i32 symbol[4] = {};
  u32 bits = window.peek(in);
  u32 length = 0;
  GAPLESS_UNROLL
  for (u32 i = 0; i < 4; ++i) {
    if (!coded.has(i)) continue;
    u32 const entry = table.entries[state];
    u32 const nb_bits = entry & 15;
    state = entry >> 8 | (bits & ((1U << nb_bits) - 1));
    bits >>= nb_bits;
    length += nb_bits;
    symbol[i] = static_cast<i32>(entry << 24) >> 28;
  }
  window.skip(in, length, next);

  bool const has_escape = min(min(symbol[0], symbol[1]), min(symbol[2], symbol[3])) == escape;
  if (has_escape || uncoded != 0) {
    if (uncoded <= 8) [[likely]] {
      bits = window.peek(in);
      append_uncoded(coded, uncoded, symbol, [&] {
        u32 const low = bits & ((1U << uncoded) - 1);
        bits >>= uncoded;
        return low;
      });
      window.skip(in, coded.count() * uncoded, next);
    } else {
      append_uncoded(coded, uncoded, symbol, [&] { return in.take(uncoded); });
      window = stream_window::at(in);
    }
    if (has_escape) [[unlikely]]
      read_escapes(uncoded, symbol, in, window);
  }
  return quad{static_cast<float>(symbol[0]), static_cast<float>(symbol[1]),
              static_cast<float>(symbol[2]), static_cast<float>(symbol[3])};
}

GAPLESS_INLINE void decode_stream(workspace& work, integer_context const& tile,
                                  table_set<decode_table> const& coders, u32 tail_shape, u32 first,
                                  u32 end, bit_source& in) {
  u32 state = in.take(table_log);
  stream_window window = stream_window::at(in);
  GAPLESS_NO_UNROLL
  for (u32 active_index = first; active_index < end; ++active_index) {
    u32 const group = work.active[active_index];
    decode_table const& table =
        coders.tables[table_for(tile, tail_shape, group, work.classes[group])];
    u32 const uncoded = uncoded_bits_of(work.classes[group]);
    u32 const base = tile.groups().offset_of(group);
    with_coded_cells(work, tile, [&](auto const& coded_at) {
      GAPLESS_NO_UNROLL
      for (u32 i = 0; i < group_quads; ++i) {
        u32 const offset = base ^ work.group_offsets[i];
        work.set_at_offset(offset,
                           decode_quad({coded_at(offset)}, table, uncoded, state, in, window));
      }
    });
  }
}

/// Fills the workspace with a tile's integers, and counts its `active` groups. Returns false if
/// they are damaged.
template <class Warp>
GAPLESS_INLINE bool read_integers(Warp warp, workspace& work, integer_context const& tile,
                                  table_set<decode_table> const& coders, bit_source& source,
                                  u32& active) {
  if (!read_class_map(warp, work, source, active)) return false;
  if (active < tile_groups) work.clear(warp);
  if (active == 0) return true;

  tile.groups().prepare_group_offsets(warp, work);
  u32 const tail_shape = source.take(field::tail_shape);
  u32 const streams = ceil_div(active, stream_groups);
  u32 const width = source.take(streams > 1 ? field::length_width : 0);
  u32 const lengths_at = source.skip((streams - 1) * width);
  if (tail_shape >= tail_shapes) return false;

  typename Warp::template lanes<u32> length;
  warp.each_nosync([&](u32 lane) {
    length[lane] =
        lane + 1 < streams ? source.peek(lengths_at + lane * width) & low_bits(width) : 0;
  });
  auto position = length;
  warp.scan(position);
  bool is_valid = true;
  warp.each([&](u32 lane) {
    if (lane >= streams) return;
    bit_source in = source;
    u32 const start = source.position() + position[lane];
    u32 const first = lane * stream_groups;
    in.seek(start);
    decode_stream(work, tile, coders, tail_shape, first, min(first + stream_groups, active), in);
    position[lane] = in.position();
    if (lane + 1 < streams && in.position() != start + length[lane]) is_valid = false;
  });
  source.seek(warp.broadcast(position, streams - 1));
  return warp.ballot([&](u32) { return !is_valid; }) == 0;
}

}  // namespace gapless::detail::common
