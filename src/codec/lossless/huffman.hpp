// Huffman coding of a tile, in 32 interleaved bit streams. Each lane codes the symbols of its own
// vectors into its own column (columns.hpp), so all lanes decode in parallel.
//
//   payload := raw bytes     the bytes that are not symbols, vector by vector; padded to 16
//              tail lengths  a byte for each lane: how many bits it has beyond the full rows
//              tails         those bits, lane after lane with no gaps; padded to 16
//              full rows     the word rows that every lane has
//
// The tail lengths and the tails are the side information. With them a stream costs one byte of
// overhead, and need not be padded to the length of the longest.
//
// Invariants
//   - An escaped symbol's eight bits follow all the codes of its vector. The inner loop therefore
//     has no branches: it only accumulates the entries' escape flags.
//   - No stream is longer than 8 bits for each symbol that a lane has in a full tile, so the raw
//     bytes and the columns together fit in a tile.
//   - Decoding trusts nothing: the sizes must add up exactly, and after each row a lane that has
//     read past the longest possible column is clamped.
//
// Shared-memory bank conflicts set the speed: the lanes look up unrelated table entries, so one
// look-up takes about 3.5 passes.
#pragma once

#include "codec/lossless/code_book.hpp"
#include "codec/lossless/symbols.hpp"
#include "codec/lossless/workspace.hpp"

namespace gapless::detail::lossless {

inline constexpr u32 max_tail_bits = 8 * (max_side_bytes - warp_lanes) / warp_lanes;

/// The vector that a lane codes in a row. The XOR swizzle gives a lane a different position in each
/// of the 16 rows, so that fixed-size records do not give one lane all the high-entropy bytes.
/// Eight neighbouring lanes still cover one 128-byte line, so accesses stay coalesced.
constexpr u32 swizzled_vec(u32 row, u32 lane) { return row * warp_lanes + (lane ^ row); }

template <u32 Width>
inline constexpr u32 codes_at_once = min(codes_per_window, symbols<Width>::per_vec);

constexpr u32 max_lane_bits(u32 width) { return 8 * tile_bytes / warp_lanes / width; }

constexpr u32 raw_part_bytes(u32 vecs, u32 width) {
  return round_up(vecs * (vec_bytes - vec_bytes / width), vec_bytes);
}

constexpr u32 side_part_bytes(u32 tail_bits) {
  return warp_lanes + ceil_div(tail_bits, 8 * vec_bytes) * vec_bytes;
}

/// Pads each column with zeros up to `rows` words, and packs the bits beyond that into the side
/// information at `side`. Returns the size of the side information.
template <class Warp, class Lengths>
GAPLESS_INLINE u32 fold_tails(Warp warp, u8* columns, Lengths const& length, u32 rows, u8* side) {
  auto const tail_bits = [&](u32 lane) { return length[lane] - min(length[lane], 32 * rows); };
  typename Warp::template lanes<u32> start;
  warp.each([&](u32 lane) { start[lane] = tail_bits(lane); });
  u32 const side_bytes = side_part_bytes(warp.scan(start));
  warp.for_each(side_bytes / vec_bytes, [&](u32 i) { store(side + i * vec_bytes, vec16{}); });

  warp.each([&](u32 lane) {
    u8* const column = columns + 4 * lane;
    side[lane] = static_cast<u8>(tail_bits(lane));
    GAPLESS_NO_UNROLL
    for (u32 row = length[lane] / 32 + 1; row < rows; ++row) store(word_at(column, row), u32{0});

    u8* into = side + warp_lanes + start[lane] / 32 * 4;
    GAPLESS_NO_UNROLL
    for (u32 row = rows; 32 * row < length[lane]; ++row, into += 4) {
      u32 const word = load<u32>(word_at(column, row));
      u32 const spill = funnel_shift_left(word, 0, start[lane]);
      warp.set_bits(into, word << start[lane] % 32);
      if (spill != 0) warp.set_bits(into + 4, spill);
    }
  });
  return side_bytes;
}

template <u32 Width>
GAPLESS_INLINE void encode_symbols(vec16 const& rotated, encode_table const& table,
                                   column_writer& out) {
  constexpr u32 count = symbols<Width>::per_vec;
  u32 entry[count];
  GAPLESS_UNROLL
  for (u32 i = 0; i < count; ++i) entry[i] = table.entries[symbols<Width>::at(rotated, i)];

  u32 flags = 0;
  GAPLESS_UNROLL
  for (u32 first = 0; first < count; first += codes_at_once<Width>) {
    window codes = 0;
    u32 bits = 0;
    GAPLESS_UNROLL
    for (u32 later = codes_at_once<Width>; later > 0; --later) {
      u32 const code_entry = entry[first + later - 1];
      codes = (later == codes_at_once<Width> ? 0 : shift_up(codes, code_entry)) | code_entry >> 8;
      bits += code_entry;
      flags |= code_entry;
    }
    out.put(codes, bits);
  }
  if ((flags & escape_flag) != 0) [[unlikely]] {
    GAPLESS_UNROLL
    for (u32 i = 0; i < count; ++i) {
      if ((entry[i] & escape_flag) != 0) out.put(symbols<Width>::at(rotated, i), 8);
    }
  }
}

/// The columns grow into `values`. A lane that starts a row with at most this many words cannot
/// overwrite unread values or raw bytes during it. A lane with more stops, and the tile fails.
template <u32 Width>
constexpr u32 most_column_words(u32 row) {
  constexpr u32 worst_row_words = ceil_div(symbols<Width>::per_vec * (max_code_bits + 8), 32);
  constexpr u32 lead_words = encode_workspace::head_start_rows - worst_row_words - 1;
  static_assert(Width == 1 || 32 * lead_words >= max_lane_bits(Width));
  constexpr u32 in_any_row = max_lane_bits(Width) / 32;
  if constexpr (Width > 1) return in_any_row;
  return min(in_any_row, lead_words + (row + 1) * row_bytes / word_row_bytes);
}

/// Makes a payload of the raw bytes and the lanes' streams. Returns whether it is smaller than the
/// input.
template <u32 Width, class Warp, class Writers>
GAPLESS_INLINE bool finish_huffman(Warp warp, encode_workspace& work, u32 vecs, Writers& writer,
                                   encoded_tile& tile) {
  u8* const values = work.values();
  u32 const raw_end = vecs * symbols<Width>::raw_bytes;
  u32 const raw_bytes = raw_part_bytes(vecs, Width);
  typename Warp::template lanes<u32> length;
  warp.each([&](u32 lane) {
    writer[lane].flush();
    length[lane] = writer[lane].position();
    if (raw_end + lane < raw_bytes) values[raw_end + lane] = 0;
  });

  // As many full rows as the shortest lane fills, or more if a tail would be too long.
  u32 const shortest = warp.min([&](u32 lane) { return length[lane]; });
  u32 const longest = warp.max([&](u32 lane) { return length[lane]; });
  u32 const rows = max(shortest / 32, ceil_div(longest - min(longest, max_tail_bits), 32));

  u8* const front = Width == 1 ? work.beyond_columns() : values;
  tile.entry.count = rows;
  tile.front_at = static_cast<u32>(front - work.bytes);
  tile.front_bytes = raw_bytes + fold_tails(warp, work.columns(), length, rows, front + raw_bytes);
  tile.column_bytes = rows * word_row_bytes;
  return tile.front_bytes + tile.column_bytes < vecs * vec_bytes;
}

/// Codes the first `vecs` vectors of `work.values()`, and overwrites them. Returns false if a
/// lane's stream grew too long, or if the result is no smaller than the input.
template <u32 Width, class Warp>
GAPLESS_INLINE bool encode_huffman(Warp warp, encode_workspace& work, u32 vecs,
                                   encode_table const& table, encoded_tile& tile) {
  u8* const values = work.values();
  typename Warp::template lanes<column_writer> writer;
  typename Warp::template lanes<vec16> rotated;
  typename Warp::template lanes<u32> end;  // of the vectors to code; 0 once the lane has stopped
  warp.each([&](u32 lane) {
    writer[lane].start(work.columns() + 4 * lane);
    end[lane] = vecs;
  });

  GAPLESS_NO_UNROLL
  for (u32 row = 0; row * warp_lanes < vecs; ++row) {
    warp.each([&](u32 lane) {
      rotated[lane] =
          symbols<Width>::rotate(load<vec16>(values + swizzled_vec(row, lane) * vec_bytes));
    });
    warp.each_nosync([&](u32 lane) {
      u32 const index = swizzled_vec(row, lane);
      column_writer& out = writer[lane];
      if (out.has_more_words_than(most_column_words<Width>(row))) end[lane] = 0;
      if (index >= end[lane]) return;
      encode_symbols<Width>(rotated[lane], table, out);
      symbols<Width>::store_raw(values + index * symbols<Width>::raw_bytes, rotated[lane]);
    });
  }
  auto const bits = [&](u32 lane) { return writer[lane].position(); };
  if (warp.ballot([&](u32 lane) { return end[lane] == 0 || bits(lane) > max_lane_bits(Width); }) !=
      0) {
    return false;
  }
  return finish_huffman<Width>(warp, work, vecs, writer, tile);
}

/// The decode-table entries of one vector's symbols.
template <u32 Width>
struct vec_entries {
  decoded_entry at[symbols<Width>::per_vec];
};

/// Replaces each escaped entry by its literal byte. The loop visits only those entries, because a
/// branch for each entry would make the warp diverge up to sixteen times, and the slowest tile sets
/// the time of a small array.
template <u32 Count>
GAPLESS_INLINE void read_escapes(column_reader& in, decoded_entry (&entry)[Count]) {
  u32 pending = 0;
  GAPLESS_UNROLL
  for (u32 i = 0; i < Count; ++i) pending |= (entry[i] & escape_flag) << i;
  while (pending != 0) {
    u32 const first = pending & (0 - pending);
    auto const literal = static_cast<decoded_entry>(in.peek_doubled() << 7);
    in.skip(8);
    GAPLESS_UNROLL
    for (u32 i = 0; i < Count; ++i) entry[i] = first == escape_flag << i ? literal : entry[i];
    pending ^= first;
  }
}

/// Decodes the symbols of every lane's next vector. Each look-up depends on the one before, so the
/// lanes advance in lockstep. A GPU does that anyway, and it lets a CPU overlap the lanes'
/// dependency chains.
template <u32 Width, class Warp, class Readers, class Entries>
GAPLESS_INLINE void decode_symbols(Warp warp, decode_table const& table, Readers& reader,
                                   Entries& entries) {
  auto const look_up = [&](window doubled) -> u32 {
    return load<u16>(reinterpret_cast<u8 const*>(table.entries) + (doubled & 2 * (code_space - 1)));
  };
  GAPLESS_UNROLL
  for (u32 first = 0; first < symbols<Width>::per_vec; first += codes_at_once<Width>) {
    warp.each_nosync([&](u32 lane) {
      window doubled = reader[lane].peek_doubled();
      u32 bits = 0;
      GAPLESS_UNROLL
      for (u32 i = 0; i < codes_at_once<Width>; ++i) {
        u32 const entry = look_up(doubled);
        entries[lane].at[first + i] = static_cast<decoded_entry>(entry);
        doubled = shift_down(doubled, entry);
        bits += entry;
      }
      reader[lane].skip(bits);
    });
  }
  warp.each_nosync([&](u32 lane) {
    if (!any_has<escape_flag>(entries[lane].at)) [[likely]]
      return;
    read_escapes(reader[lane], entries[lane].at);
  });
}

/// Copies a payload into the workspace, and appends each lane's tail to its column. Returns false
/// if the sizes do not add up.
template <class Warp, class Lengths>
GAPLESS_INLINE bool stage_huffman(Warp warp, decode_workspace& work, u8 const* payload, u32 bytes,
                                  u32 rows, u32 vecs, u32 width, Lengths& length) {
  u32 const raw_bytes = raw_part_bytes(vecs, width);
  u32 const column_bytes = rows * word_row_bytes;
  u32 const side_bytes = bytes - raw_bytes - column_bytes;  // huge if it wraps
  if (side_bytes < warp_lanes || side_bytes > max_side_bytes || 32 * rows > max_lane_bits(width)) {
    return false;
  }
  u8* const columns = work.payload() + raw_bytes;
  u8 const* const side = work.side();
  warp.cp_async(work.side(), payload + raw_bytes, side_bytes);
  warp.cp_async(columns, payload + raw_bytes + side_bytes, column_bytes);
  warp.cp_async(work.payload(), payload, raw_bytes);
  warp.cp_async_wait();

  typename Warp::template lanes<u32> start;
  warp.each([&](u32 lane) {
    start[lane] = side[lane];
    length[lane] = 32 * rows + side[lane];
  });
  if (side_part_bytes(warp.scan(start)) != side_bytes ||
      warp.ballot([&](u32 lane) { return length[lane] > max_lane_bits(width); }) != 0) {
    return false;
  }
  warp.each([&](u32 lane) {
    u8 const* from = side + warp_lanes + start[lane] / 32 * 4;
    GAPLESS_NO_UNROLL
    for (u32 row = rows; 32 * row < length[lane]; ++row, from += 4) {
      store(word_at(columns + 4 * lane, row),
            funnel_shift_right(load<u32>(from), load<u32>(from + 4), start[lane]));
    }
  });
  return true;
}

/// Decodes what `stage_huffman` staged. Returns false if a lane runs past its `length`.
template <u32 Width, class Warp, class Lengths, class Sink>
GAPLESS_INLINE bool decode_huffman(Warp warp, decode_workspace& work, u32 vecs, Lengths& length,
                                   decode_table const& table, Sink& sink) {
  u8 const* const columns = work.payload() + raw_part_bytes(vecs, Width);
  typename Warp::template lanes<column_reader> reader{};
  typename Warp::template lanes<vec_entries<Width>> entries;
  typename Warp::template lanes<vec16> decoded;
  warp.each_nosync([&](u32 lane) { reader[lane].start(columns + 4 * lane, length[lane]); });

  GAPLESS_NO_UNROLL
  for (u32 row = 0; row * warp_lanes < vecs; ++row) {
    // A lane with no vector in a partial last row is checked for overrun now. It then decodes
    // garbage along with the others, and that result is ignored.
    if (row == vecs / warp_lanes) {
      warp.each_nosync([&](u32 lane) {
        if (swizzled_vec(row, lane) < vecs) return;
        length[lane] = reader[lane].position() > length[lane] ? 0 : ~0U;
      });
    }
    decode_symbols<Width>(warp, table, reader, entries);
    warp.each_nosync([&](u32 lane) {
      u8 const* const raw = work.payload() + swizzled_vec(row, lane) * symbols<Width>::raw_bytes;
      decoded[lane] = symbols<Width>::join(raw, entries[lane].at);
      reader[lane].clamp_position(max_lane_bits(Width) / 32);
    });
    sink.put(row, decoded, row);
  }
  return warp.ballot([&](u32 lane) { return reader[lane].position() > length[lane]; }) == 0;
}

}  // namespace gapless::detail::lossless
