// The CPU's own Huffman loops for full tiles, in AVX-512. They give the same bytes and the same
// verdicts as huffman.hpp, whose loops serve every other tile and processor.
#pragma once

#include "codec/lossless/huffman.hpp"
#include "codec/lossless/row_sink.hpp"
#include "core/avx512.hpp"

namespace gapless::detail::lossless {

/// A `serial_warp` for which the tile code finds the two overloads below. It is safe on any
/// processor, because they check for AVX-512.
struct avx512_warp : serial_warp {};

using lane_lengths = serial_warp::lanes<u32>;

#ifdef __x86_64__

/// `encode_huffman` of a full tile, for a `Width` of at most 4.
template <u32 Width>
bool encode_with_avx512(encode_workspace& work, encode_table const& table, encoded_tile& tile);

/// `decode_huffman` of a full tile.
template <u32 Width>
bool decode_with_avx512(decode_workspace& work, lane_lengths const& length,
                        decode_table const& table, row_sink<avx512_warp>& sink);

template <u32 Width>
bool encode_huffman(avx512_warp, encode_workspace& work, u32 vecs, encode_table const& table,
                    encoded_tile& tile) {
  if constexpr (Width <= 4) {
    if (vecs == tile_vecs && has_avx512()) return encode_with_avx512<Width>(work, table, tile);
  }
  return encode_huffman<Width>(serial_warp{}, work, vecs, table, tile);
}

template <u32 Width>
bool decode_huffman(avx512_warp, decode_workspace& work, u32 vecs, lane_lengths& length,
                    decode_table const& table, row_sink<avx512_warp>& sink) {
  if (vecs == tile_vecs && has_avx512())
    return decode_with_avx512<Width>(work, length, table, sink);
  return decode_huffman<Width>(serial_warp{}, work, vecs, length, table, sink);
}

#endif

}  // namespace gapless::detail::lossless
