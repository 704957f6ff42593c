// Coding which cells of a tile are masked. Land and missing data change little from one layer to
// the next, so a run stores its 16 bits only where they differ from those of the layer before.
//
//   mask := flags     for each run up to the box's last: whether it has a change
//           changes   16 bits for each run that has one
#pragma once

#include "codec/lossless_lorenzo/tile.hpp"

namespace gapless::detail::lossless_lorenzo {

GAPLESS_INLINE u32 mask_change(u16 const* present, tile_box const& box, u32 run) {
  auto const masked = [&](u32 index) { return box.run_bits(index) & ~u32{present[index]}; };
  u32 const layer = prediction_grid{box}.layer_runs();
  return run >= end_of_runs(box) ? 0 : masked(run) ^ (run < layer ? 0 : masked(run - layer));
}

template <class Warp>
GAPLESS_INLINE u32 mask_bits(Warp warp, u16 const* present, tile_box const& box) {
  return end_of_runs(box) + warp.sum([&](u32 lane) {
    u32 bits = 0;
    GAPLESS_NO_UNROLL
    for (u32 run = lane; run < tile_runs; run += warp_lanes)
      bits += mask_change(present, box, run) != 0 ? run_cells : 0;
    return bits;
  });
}

template <class Warp>
GAPLESS_INLINE void write_mask(Warp warp, u16 const* present, tile_box const& box,
                               bit_sink<Warp>& sink) {
  u32 const runs = end_of_runs(box);
  u32 const flags_at = sink.reserve(runs);
  typename Warp::template lanes<u32> change;
  GAPLESS_NO_UNROLL
  for (u32 first = 0; first < runs; first += warp_lanes) {
    u32 const flags = warp.ballot(
        [&](u32 lane) { return (change[lane] = mask_change(present, box, first + lane)) != 0; });
    u32 const changes_at = sink.reserve(run_cells * popcount(flags));
    warp.each([&](u32 lane) {
      if (lane == 0) sink.put(flags_at + first, flags);
      sink.put(changes_at + run_cells * popcount(flags & low_bits(lane)), change[lane]);
    });
  }
}

/// Sets `present`. If `is_masked`, it reads the mask for that.
template <class Warp>
GAPLESS_INLINE void read_present(Warp warp, u16* present, tile_box const& box, bool is_masked,
                                 bit_source& source) {
  if (is_masked) {
    u32 const runs = end_of_runs(box);
    u32 const flags_at = source.skip(runs);
    GAPLESS_NO_UNROLL
    for (u32 first = 0; first < tile_runs; first += warp_lanes) {
      u32 const flags = low_part(source.peek(flags_at + first), max(runs, first) - first);
      u32 const changes_at = source.skip(run_cells * popcount(flags));
      warp.each([&](u32 lane) {
        u32 const change = source.peek(changes_at + run_cells * popcount(flags & low_bits(lane)));
        present[first + lane] = static_cast<u16>((flags >> lane & 1) != 0 ? change : 0);
      });
    }
    u32 const layer = prediction_grid{box}.layer_runs();
    warp.for_each(layer, [&](u32 first) {
      for (u32 run = first + layer; run < tile_runs; run += layer)
        present[run] ^= present[run - layer];
    });
  }
  warp.for_each(tile_runs, [&](u32 run) {
    present[run] = static_cast<u16>(box.run_bits(run) & ~(is_masked ? u32{present[run]} : 0));
  });
}

}  // namespace gapless::detail::lossless_lorenzo
