// Writing and reading a paged body (pages.hpp) on the CPU's threads.
#pragma once

#include <functional>

#include "codec/common/pages.hpp"

namespace gapless::detail::common {

/// Writes a tile's payload to `room`, and returns its size. It must not throw.
using tile_encoder = std::function<u32(u32 tile, u8* room)>;

/// Writes a whole frame. `tile_bytes` is the size of a full tile's raw values. The preface is asked
/// for once all tiles are encoded.
void write_paged_frame(paged_frame const& frame, u32 tile_bytes, unsigned threads,
                       tile_encoder const& encode, std::function<preface()> const& make_preface);

/// Calls decode(tile) for each of `tiles`, and throws the first fault that one returns.
void decode_tiles_on_cpu(tile_range tiles, unsigned threads,
                         std::function<errc(u32 tile)> const& decode);

}  // namespace gapless::detail::common
