// One warp encodes one tile in its workspace, on either back end. It chooses a mode (choice.hpp),
// removes the zeros and chooses again if that pays (sparse.hpp), and then codes the values in place
// (huffman.hpp, packing.hpp).
//
// Invariants
//   - A payload depends only on the tile's bytes and the code book.
//   - A payload is never longer than its tile, rounded up to 16 bytes.
#pragma once

#include "codec/lossless/choice.hpp"

namespace gapless::detail::lossless {

/// Starts an asynchronous copy of a tile into the workspace. `encode_tile` waits for it.
template <class Warp>
GAPLESS_INLINE void fetch_tile(Warp warp, encode_workspace& work, u8 const* input, u32 bytes) {
  u32 const whole = bytes / vec_bytes * vec_bytes;
  warp.cp_async(work.values(), input, whole);
  warp.for_each(bytes - whole, [&](u32 i) { work.values()[whole + i] = input[whole + i]; });
}

/// Fills a partial last vector with bytes of the vector before it, so that a constant tile stays
/// constant and the range of values does not grow. The decoder drops these bytes. Returns the
/// number of vectors.
template <class Warp>
GAPLESS_INLINE u32 pad_to_vecs(Warp warp, u8* values, u32 bytes) {
  warp.for_each(round_up(bytes, vec_bytes) - bytes, [&](u32 i) {
    values[bytes + i] = bytes > vec_bytes ? values[bytes + i - vec_bytes] : u8{0};
  });
  return ceil_div(bytes, vec_bytes);
}

/// Leaves out the zeros if that saves more than the mask costs, and then updates `vecs`.
template <u32 Width, class Warp>
GAPLESS_INLINE bool make_sparse(Warp warp, encode_workspace& work, u32& vecs, u32 dense_bytes,
                                encoded_tile& tile) {
  u32 const elements = vecs * (vec_bytes / Width);
  mask_size const mask = write_mask<Width>(warp, work, vecs, nonzero<Width>{});
  if ((elements - mask.present) * dense_bytes <= (mask.bytes + vec_bytes) * elements) return false;
  drop_absent<Width>(warp, work.values(), vecs, nonzero<Width>{});
  vecs = pad_to_vecs(warp, work.values(), mask.present * Width);
  tile.entry.sparse_width = Width;
  tile.mask_bytes = mask.bytes;
  return true;
}

/// Returns false if Huffman coding was chosen and did not shrink the tile. The attempt has
/// overwritten the tile, which must then be fetched again.
template <class Warp>
GAPLESS_INLINE bool try_encode(Warp warp, encode_workspace& work, u32 bytes,
                               encode_table const& table, u32 symbol_width, encoded_tile& tile) {
  u32 vecs = pad_to_vecs(warp, work.values(), bytes);
  choice best{};
  bool choose_again = true;
  while (choose_again) {
    best = choose_mode(warp, work.values(), vecs, table, symbol_width);
    choose_again = tile.mask_bytes == 0 && with_width(best.sparse_width, [&](auto width) {
                     if constexpr (width > 1)
                       return make_sparse<width>(warp, work, vecs, best.bytes, tile);
                     return false;
                   });
  }

  tile.entry.mode = best.params.mode;
  switch (best.params.mode) {
    case tile_mode::raw:
    case tile_mode::constant:
      tile.front_at = static_cast<u32>(work.values() - work.bytes);
      tile.front_bytes = best.bytes;
      return true;
    case tile_mode::huffman:
      return with_width(symbol_width, [&](auto width) {
        return encode_huffman<width>(warp, work, vecs, table, tile);
      });
    default:
      with_packing(best.params.width, best.params.mode == tile_mode::delta,
                   [&](auto width, auto delta) {
                     encode_packed<width, delta>(warp, work, vecs, best.params, tile);
                   });
      return true;
  }
}

/// Encodes the tile that `fetch_tile` was given. The payload stays in the workspace.
template <class Warp>
GAPLESS_INLINE encoded_tile encode_tile(Warp warp, encode_workspace& work, u8 const* input,
                                        u32 bytes, encode_table const& table) {
  for (u32 symbol_width = table.symbol_width;; symbol_width = 0) {
    warp.cp_async_wait();
    encoded_tile tile;
    if (try_encode(warp, work, bytes, table, symbol_width, tile)) {
      tile.entry.bytes = tile.mask_bytes + tile.front_bytes + tile.column_bytes;
      return tile;
    }
    warp.barrier();  // no lane may fetch over columns that another is still writing
    fetch_tile(warp, work, input, bytes);
  }
}

}  // namespace gapless::detail::lossless
