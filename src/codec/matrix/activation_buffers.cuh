// The activations' way into the product kernel: a double buffer in shared memory, filled by
// cp.async and shared by the warps that work on the same columns.
//
// A buffer holds 16 vectors for each token. Odd tokens have theirs swizzled (XOR 4), so the two
// tokens that a quarter of a warp reads lie in different banks.
//
// Those warps meet at an mbarrier. A named barrier (bar.sync) would do too, but compute-sanitizer's
// racecheck then reports hazards across later calls of __syncthreads, even in a correct kernel.
//
// Invariants
//   - All warps that share the buffers make the same calls.
//   - Between a `request` and its `wait`, each thread commits at least one other cp.async group.
//   - The rows of tokens past the last are never filled. Their sums are dropped.
//   - Columns past the last are zeros, since a NaN there would spoil the zeros of a margin.
#pragma once

#include "codec/matrix/product_job.hpp"
#include "simt/copy_pipeline.cuh"

namespace gapless::detail::matrix {

class activation_buffers {
 public:
  /// The whole block calls this.
  GAPLESS_INLINE activation_buffers(product_job const& job, warp_share const& share, u8* shared)
      : job_{job},
        share_{share},
        buffers_{shared + job.shared.activations_at + share.column_warp * 2 * buffer_bytes()},
        barrier_{mbarrier{
            shared_address(shared + job.shared.activation_barriers_at)}[share.column_warp]} {
    if (share.row_warp == 0 && gpu_warp::lane() == 0)
      barrier_.init(job.shape.row_warps * warp_lanes);
    __syncthreads();
  }

  /// Starts to fill the buffer that is not being read with the columns of a tile.
  GAPLESS_INLINE void request(u32 across) const {
    u32 const vec = threadIdx.x % token_vecs;
    u32 const column = min(across * tile_columns, job_.tiled_columns) + vec * vec_values;
    auto const columns = static_cast<u32>(job_.product.columns);
    u32 const values = column < columns ? min(columns - column, vec_values) : 0;
    auto const tokens = static_cast<u32>(job_.product.tokens);
    u32 const stride = 2 * job_.shape.row_warps;
    u32 token = 2 * share_.row_warp + threadIdx.x % warp_lanes / token_vecs;
    u8* to = buffers_ + (buffer_bytes() - reading_at_) + offset_of(token, vec);
    u16 const* from = static_cast<u16 const*>(job_.product.x) +
                      (blockIdx.z + token) * job_.product.x_pitch + (values != 0 ? column : 0);
    GAPLESS_NO_UNROLL
    for (; token < tokens; token += stride) {
      cp_async_zero_fill(to, from, values * sizeof(u16));
      to += stride * token_tile_bytes;
      from += stride * job_.product.x_pitch;
    }
    __pipeline_commit();
  }

  /// Makes the requested buffer the one to read. By then no warp reads the other.
  GAPLESS_INLINE void wait() {
    __pipeline_wait_prior(1);
    if (job_.shape.row_warps == 1) {
      __syncwarp();
    } else {
      barrier_.arrive();
      barrier_.wait(reading_at_ == 0 ? 0 : 1);
    }
    reading_at_ = buffer_bytes() - reading_at_;
  }

  /// This lane's 8 values in one half of a step.
  [[nodiscard]] GAPLESS_INLINE vec16 read(u32 step, u32 group, u32 half) const {
    u32 const lane = threadIdx.x % warp_lanes;
    u32 const token = min(lane / 4, job_.shared.staged_tokens - 1);
    return load<vec16>(buffers_ + reading_at_ +
                       offset_of(token, column_of(lane, 2 * half) / vec_values) +
                       group * group_tokens * token_tile_bytes + step * step_columns * sizeof(u16));
  }

 private:
  static constexpr u32 token_vecs = token_tile_bytes / vec_bytes;

  static constexpr u32 offset_of(u32 token, u32 vec) {
    return token * token_tile_bytes + (vec ^ token % 2 * 4) * vec_bytes;
  }

  [[nodiscard]] GAPLESS_INLINE u32 buffer_bytes() const {
    return job_.shared.staged_tokens * token_tile_bytes;
  }

  product_job const& job_;
  warp_share const& share_;
  u8* buffers_;
  mbarrier barrier_;
  u32 reading_at_ = 0;
};

}  // namespace gapless::detail::matrix
