// The decoder's output stage. Every mode passes its decoded rows, in order, to a `row_sink`.
//
// The fast path is inline: a row of a full, dense and aligned tile is one 16-byte store per lane. A
// partial tile, an unaligned output, a region and a sparse tile take a function that is not
// inlined, which keeps each mode's loop short.
#pragma once

#include "codec/lossless/sparse.hpp"
#include "simt/unaligned.hpp"

namespace gapless::detail::lossless {

/// Writes the parts of the vector at byte `at` of the tile that a region keeps.
GAPLESS_OUTLINE void scatter_vec(tile_target const& target, u32 at, vec16 value) {
  selection const& kept = *target.kept;
  u32 const bytes = min(vec_bytes, target.bytes - at);
  u64 out_at = kept_before(kept, target.first_byte + at);
  u64 const end = kept_before(kept, target.first_byte + at + bytes);
  if (end - out_at == bytes) return store_partial(target.out + out_at, value, bytes);

  for (u32 grain = 0; out_at < end; grain += kept.grain) {
    if (kept_before(kept, target.first_byte + at + grain + kept.grain) == out_at) continue;
    for (u32 i = grain; i < grain + kept.grain; ++i) {
      u64 const half = i < 8 ? element<8>(value, 0) : element<8>(value, 1);
      target.out[out_at++] = static_cast<u8>(half >> i % 8 * 8);
    }
  }
}

/// Writes vector `index` of the tile. The tile may end partway through it.
GAPLESS_INLINE void write_vec(tile_target const& target, u32 index, vec16 const& value) {
  u32 const at = index * vec_bytes;
  if (target.kept != nullptr) {
    scatter_vec(target, at, value);
  } else if (at + vec_bytes <= target.bytes) {
    store_vec(target.out + at, value);
  } else {
    store_partial(target.out + at, value, target.bytes - at);
  }
}

/// Adds a row of a sparse tile's present elements to the ring buffer, and writes each tile row from
/// `next_row` on that is now complete. A tile row consumes at most one row of present elements, so
/// any that remain are in the half of the ring that was just filled. Returns the next row to write.
template <u32 Width, class Warp, class Row>
GAPLESS_INLINE u32 put_sparse_row(Warp warp, decode_workspace& work, u32 row, Row const& values,
                                  u32 swizzle, u32 next_row) {
  warp.each([&](u32 lane) {
    store(work.ring() + row % 2 * row_bytes + (lane ^ swizzle) * vec_bytes, values[lane]);
  });
  constexpr u32 row_words = row_bytes / Width / 32;
  u32 const arrived = (row + 1) * (row_bytes / Width);
  u32 const vecs = ceil_div(work.target.bytes, vec_bytes);
  for (; next_row * warp_lanes < vecs; ++next_row) {
    if (load<u16>(work.present_before((next_row + 1) * row_words)) > arrived) break;
    warp.each([&](u32 lane) {
      u32 const index = next_row * warp_lanes + lane;
      if (index < vecs) write_vec(work.target, index, restore_zeros<Width>(work, index));
    });
  }
  return next_row;
}

template <class Warp>
GAPLESS_OUTLINE u32 put_irregular_row(decode_workspace& work, u32 row,
                                      typename Warp::template lanes<vec16> values, u32 swizzle,
                                      u32 next_row) {
  assume_shared(&work);
  return with_width(work.target.sparse_width, [&](auto width) {
    if constexpr (width > 1) {
      return put_sparse_row<width>(Warp{}, work, row, values, swizzle, next_row);
    } else {
      Warp::each([&](u32 lane) {
        u32 const index = row * warp_lanes + (lane ^ swizzle);
        if (index * vec_bytes < work.target.bytes) write_vec(work.target, index, values[lane]);
      });
      return row + 1;
    }
  });
}

template <class Warp>
class row_sink {
 public:
  GAPLESS_INLINE row_sink(decode_workspace& work, tile_target const& target)
      : work_{work}, out_{target.out}, is_regular_{target.is_regular()} {
    if (!is_regular_) Warp::for_each(1, [&](u32) { work.target = target; });
  }

  /// Lane i holds vector i ^ `swizzle` of the row.
  GAPLESS_INLINE void put(u32 row, typename Warp::template lanes<vec16> const& values,
                          u32 swizzle = 0) {
    if (is_regular_) [[likely]] {
      Warp::each_nosync([&](u32 lane) {
        store(out_ + (row * row_bytes + (lane ^ swizzle) * vec_bytes), values[lane]);
      });
    } else {
      next_row_ = put_irregular_row<Warp>(work_, row, values, swizzle, next_row_);
    }
  }

 private:
  decode_workspace& work_;
  u8* out_;
  bool is_regular_;
  u32 next_row_ = 0;
};

}  // namespace gapless::detail::lossless
