// How the product kernel (product.cuh) is spread over a GPU, and what shared memory that takes.
//
// A block takes a *panel* of `row_warps` strips at a time. Each strip has `column_warps` warps,
// which share out its tiles. A warp takes one tile in each *turn*, and the right margin counts as
// the last tile of a strip.
#pragma once

#include "codec/matrix/format.hpp"

namespace gapless::detail::matrix {

/// The width of the B operand of mma.m16n8k16.
inline constexpr u32 group_tokens = 8;

inline constexpr u32 most_launch_tokens = 8 * group_tokens;

/// One token's activations in the columns of a tile.
inline constexpr u32 token_tile_bytes = tile_columns * sizeof(u16);

/// On a multiprocessor. More tokens need more registers for their sums.
constexpr u32 most_warps(u32 token_groups) {
  return token_groups <= 2 ? 32 : token_groups == 4 ? 28 : 20;
}

struct product_shape {
  u32 token_groups = 1;  ///< A template argument of the kernel.
  u32 row_warps = 1;
  u32 column_warps = 1;
  u32 stages = 1;    ///< How many turns of payloads a warp has in flight.
  u32 blocks = 1;    ///< For each split.
  u32 splits = 1;    ///< Of the columns, by blockIdx.y ("split-K").
  u32 matrices = 1;  ///< The experts that are picked, by blockIdx.z. Each has one token.

  [[nodiscard]] constexpr u32 warps() const { return row_warps * column_warps; }
  [[nodiscard]] constexpr u32 panel_rows() const { return row_warps * strip_rows; }
};

/// Byte offsets in a block's dynamic shared memory, which starts with the payload slots.
struct shared_layout {
  u32 staged_tokens;
  u32 sums_pitch;  ///< In floats. It makes the lanes of a warp write to different banks.
  u32 activations_at;
  u32 sums_at;
  u32 payload_barriers_at;
  u32 activation_barriers_at;
  u32 bytes;

  constexpr shared_layout(product_shape const& shape, u32 tokens)
      : staged_tokens{shape.token_groups == 1 ? tokens : shape.token_groups * group_tokens},
        sums_pitch{shape.panel_rows() + 4},
        activations_at{shape.warps() * shape.stages * max_coded_bytes},
        sums_at{activations_at + shape.column_warps * 2 * staged_tokens * token_tile_bytes},
        payload_barriers_at{sums_at +
                            shape.column_warps * min(tokens, group_tokens) * sums_pitch * 4},
        activation_barriers_at{payload_barriers_at + shape.warps() * shape.stages * 8},
        bytes{activation_barriers_at + shape.column_warps * 8} {}
};

struct gpu_limits {
  u32 multiprocessors;
  u32 shared_bytes;  ///< The most dynamic shared memory that a block may have.
};

/// For 1 to `most_launch_tokens` tokens with one matrix, or for one token with each of several.
[[nodiscard]] product_shape choose_shape(frame_layout const& layout, u32 tokens, u32 matrices,
                                         gpu_limits limits);

}  // namespace gapless::detail::matrix
