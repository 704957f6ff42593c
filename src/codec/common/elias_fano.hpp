// Elias-Fano coding (Elias, 1974; Fano, 1971) of a sorted list of a tile's cells. Each cell carries
// a record of a fixed width. Corrections, outliers and the edges of a mask are such lists.
//
//   list := count     Exp-Golomb
//           entries   for each cell: the low bits of its index, then its record
//           highs     for each cell: as many zeros as its high bits have grown, then a one
//
// A list costs about half a bit per cell more than its entropy. In return no entry's position
// depends on the entry before it, so all lanes write and read in parallel.
#pragma once

#include "codec/common/bit_stream.hpp"
#include "codec/common/workspace.hpp"

namespace gapless::detail::common {

GAPLESS_INLINE u32 list_low_bits(u32 count) { return 12 - bit_width(count - 1); }

/// About what a list of so many cells takes.
GAPLESS_INLINE u32 list_bits(u32 count, u32 record_bits) {
  if (count == 0) return 1;
  u32 const low = list_low_bits(count);
  return 2 * bit_width(count) + count * (low + record_bits + 1) + (tile_cells >> low);
}

/// Lists the cells whose bits are set. flags(lane) returns that lane's 128 bits, as in `cell_mask`,
/// and record(cell, at) writes a cell's record at bit `at`.
template <class Warp, class Flags, class Record>
GAPLESS_INLINE void write_list(Warp warp, bit_sink<Warp>& sink, Flags const& flags, u32 record_bits,
                               Record const& record) {
  typename Warp::template lanes<vec16> lane_flags;
  typename Warp::template lanes<u32> before;
  warp.each_nosync([&](u32 lane) {
    lane_flags[lane] = flags(lane);
    before[lane] = count_bits(lane_flags[lane]);
  });
  u32 const count = warp.scan(before);
  sink.append_golomb(count, 0);
  if (count == 0) return;

  u32 const end = warp.max([&](u32 lane) {
    u64 const low = element<8>(lane_flags[lane], 0);
    u64 const high = element<8>(lane_flags[lane], 1);
    return (low | high) == 0 ? 0 : 128 * lane + (high != 0 ? 64 + bit_width(high) : bit_width(low));
  });
  u32 const low = list_low_bits(count);
  u32 const entries = sink.reserve(count * (low + record_bits));
  u32 const highs = sink.reserve(count + ((end - 1) >> low));
  if (!sink.fits()) return;

  warp.each([&](u32 lane) {
    u64 rest = element<8>(lane_flags[lane], 0);
    u64 later = element<8>(lane_flags[lane], 1);
    u32 first = 128 * lane;
    for (u32 ordinal = before[lane]; (rest | later) != 0; ++ordinal, rest &= rest - 1) {
      if (rest == 0) {
        rest = later;
        later = 0;
        first += 64;
      }
      u32 const cell = first + bit_width(rest & (0 - rest)) - 1;
      u32 const entry = entries + ordinal * (low + record_bits);
      sink.put(entry, cell & low_bits(low));
      sink.put(highs + ordinal + (cell >> low), 1);
      record(cell, entry + low);
    }
  });
}

/// Calls use(cell, at) in some lane for each cell, where `at` is its record's position. No cell
/// comes twice. Returns false for a list that is damaged.
template <class Warp, class Use>
GAPLESS_INLINE bool read_list(Warp warp, bit_source& source, u32 record_bits, Use const& use) {
  u32 const count = source.take_golomb(0);
  if (count == 0 || count > tile_cells) return count == 0 && !source.has_overrun();
  u32 const low = list_low_bits(count);
  u32 const entry_bits = low + record_bits;
  u32 const entries = source.skip(count * entry_bits);
  u32 const highs = source.position();

  u32 previous = 0;
  u32 found = 0;
  GAPLESS_NO_UNROLL
  for (u32 first = 0; found < count; first += 32) {
    source.seek(highs + first);
    if (source.has_overrun()) return false;
    u32 const word = source.peek(highs + first);
    u32 const taken = warp.ballot([&](u32 lane) {
      return (word >> lane & 1) != 0 && found + popcount(word & low_bits(lane)) < count;
    });
    typename Warp::template lanes<u32> cell{};
    auto const ordinal_of = [&](u32 lane) { return found + popcount(word & low_bits(lane)); };
    u32 const out_of_order = warp.ballot([&](u32 lane) {
      if ((taken >> lane & 1) == 0) return false;
      u32 const entry = entries + ordinal_of(lane) * entry_bits;
      u32 const low_part = source.peek(entry) & low_bits(low);
      cell[lane] = (first + lane - ordinal_of(lane)) << low | low_part;
      bool const shares_high = (funnel_shift_left(previous, word, 1) >> lane & 1) != 0;
      return cell[lane] >= tile_cells ||
             (shares_high && (source.peek(entry - entry_bits) & low_bits(low)) >= low_part);
    });
    if (out_of_order != 0) break;
    warp.each_nosync([&](u32 lane) {
      if ((taken >> lane & 1) != 0) use(cell[lane], entries + ordinal_of(lane) * entry_bits + low);
    });
    source.skip(bit_width(taken));
    found += popcount(taken);
    previous = word;
  }
  warp.barrier();
  return found == count && !source.has_overrun();
}

}  // namespace gapless::detail::common
