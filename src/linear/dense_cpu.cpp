#include "core/thread_pool.hpp"
#include "linear/dense.hpp"

namespace gapless::detail {

void multiply_dense_on_cpu(product_operands const& product, void const* weights, unsigned threads) {
  constexpr u64 group_rows = 16;
  u64 const row_bytes = product.columns * size_of(product.type);
  parallel_for_ranges(product.rows, group_rows, threads, [&](u64 first, u64 end) {
    multiply_rows(product, static_cast<u8 const*>(weights) + first * row_bytes, first, end - first);
  });
}

}  // namespace gapless::detail
