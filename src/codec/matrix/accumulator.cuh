// The sums of the product kernel: in registers while a panel lasts, and then added across warps
// through shared memory.
#pragma once

#include "codec/matrix/activation_buffers.cuh"
#include "simt/mma.cuh"
#include "simt/reals.hpp"
#include "simt/warp.cuh"

namespace gapless::detail::matrix {

GAPLESS_INLINE void store_result(product_operands const& product, u32 token, u32 row, float sum) {
  using format = float_format<dtype::bfloat16>;
  if (product.bias != nullptr)
    sum += format::widen(static_cast<u16 const*>(product.bias)[row * product.bias_stride]);
  static_cast<u16*>(product.y)[token * product.y_pitch + row] = narrow_any<format>(sum);
}

/// One warp's sums for its strip and all tokens.
template <u32 TokenGroups>
class accumulator {
 public:
  GAPLESS_INLINE void add(fragment const& weights, activation_buffers const& x, u32 step) {
    GAPLESS_UNROLL
    for (u32 i = 0; i < 2 * TokenGroups; ++i) {
      u32 const group = i % TokenGroups;
      u32 const half = i / TokenGroups;
      vec16 const& upper = weights.vecs[2 * half];
      vec16 const& lower = weights.vecs[2 * half + 1];
      vec16 const values = x.read(step, group, half);
      GAPLESS_UNROLL
      for (u32 k = 0; k < 4; k += 2) {
        mma_bf16(sums_[group], {upper.word[k], lower.word[k], upper.word[k + 1], lower.word[k + 1]},
                 {values.word[k], values.word[k + 1]});
      }
    }
  }

  /// The whole block calls this. It stores the panel's results, a group of tokens at a time. The
  /// loop stays rolled, because code that runs once is paid for in instruction cache misses. So
  /// each group's sums move to the first's registers in turn.
  GAPLESS_INLINE void store(product_job const& job, warp_share const& share, u8* shared,
                            u32 panel) {
    auto* const staged = reinterpret_cast<float*>(shared + job.shared.sums_at);
    auto const tokens = static_cast<u32>(job.product.tokens);
    u32 const tokens_at_once = min(tokens, group_tokens);
    u32 const lane = gpu_warp::lane();
    GAPLESS_NO_UNROLL
    for (u32 first_token = 0; first_token < tokens; first_token += group_tokens) {
      GAPLESS_UNROLL
      for (u32 i = 0; i < 4; ++i) {
        u32 const token = lane % 4 * 2 + i % 2;
        u32 const row = share.row_warp * strip_rows + row_of(lane, i / 2);
        if (token < tokens_at_once)
          staged[(share.column_warp * tokens_at_once + token) * job.shared.sums_pitch + row] =
              sums_[0][i];
        GAPLESS_UNROLL
        for (u32 group = 1; group < TokenGroups; ++group) sums_[group - 1][i] = sums_[group][i];
      }
      __syncthreads();
      add_and_store(job, staged, panel, first_token);
      __syncthreads();
    }
  }

 private:
  /// Adds up the column warps' sums, in order.
  static GAPLESS_INLINE void add_and_store(product_job const& job, float const* staged, u32 panel,
                                           u32 first_token) {
    product_operands const& product = job.product;
    auto const tokens = static_cast<u32>(product.tokens);
    u32 const rows = job.shape.panel_rows();
    GAPLESS_NO_UNROLL
    for (u32 i = threadIdx.x; i < min(tokens - first_token, group_tokens) * rows; i += blockDim.x) {
      u32 const token = first_token + i / rows;
      u32 const row = panel * rows + i % rows;
      if (row >= product.rows) continue;
      float const* const first = staged + i / rows * job.shared.sums_pitch + i % rows;
      float sum = 0;
      GAPLESS_UNROLL_BY(4)
      for (u32 warp = 0; warp < job.shape.column_warps; ++warp)
        sum += first[warp * min(tokens, group_tokens) * job.shared.sums_pitch];
      if (job.partial_sums == nullptr) {
        store_result(product, blockIdx.z + token, row, sum);
      } else {
        job.partial_sums[(blockIdx.y * product.tokens + token) * product.rows + row] = sum;
      }
    }
  }

  float sums_[TokenGroups][4] = {};
};

}  // namespace gapless::detail::matrix
