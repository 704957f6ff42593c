// What a launch of the product kernel (product.cuh) is told, and each warp's share of it.
#pragma once

#include "codec/matrix/decode_tile.hpp"
#include "codec/matrix/jobs.hpp"
#include "codec/matrix/product_shape.hpp"

namespace gapless::detail::matrix {

struct product_job {
  frame_layout layout;
  expected_frame frame;
  product_operands product;  ///< With experts, that of the grid's first layer.
  gather_indices experts;
  fault_sink faults;
  product_shape shape;
  shared_layout shared;
  bool allows_bulk;
  float* partial_sums = nullptr;  ///< By split, token and row. Null if there is one split.

  // What the main loop needs of the layout, in 32 bits.
  u32 panels = static_cast<u32>(ceil_div(layout.rows, shape.panel_rows()));
  u32 strip_tiles = static_cast<u32>(layout.strip_tiles());
  u32 strip_turns = static_cast<u32>(layout.strip_items());
  u32 split_turns = ceil_div(strip_turns, shape.splits);
  u32 tiled_columns = static_cast<u32>(layout.tiled_columns());

  /// The matrix of a layer of the grid, which may be out of range. It is read again at each use,
  /// since those are rare and registers are scarce.
  [[nodiscard]] GAPLESS_INLINE u64 matrix_of(u32 layer) const {
    return experts.count == 0 ? 0 : experts.at(layer);
  }
};

/// One warp's part of every panel that its block takes.
struct warp_share {
  u32 row_warp;
  u32 column_warp;
  u32 first_tile;  ///< Along a strip. The next is `column_warps` further.
  u32 turns;       ///< For each panel.

  constexpr warp_share(product_job const& job, u32 warp, u32 split)
      : row_warp{warp % job.shape.row_warps},
        column_warp{warp / job.shape.row_warps},
        first_tile{split * job.split_turns + column_warp},
        turns{ceil_div(
            max(min((split + 1) * job.split_turns, job.strip_turns), first_tile) - first_tile,
            job.shape.column_warps)} {}

  [[nodiscard]] constexpr u32 strip(product_job const& job, u32 panel) const {
    return panel * job.shape.row_warps + row_warp;
  }
};

}  // namespace gapless::detail::matrix
