// The operands of y = x W^T + bias, other than the weights W.
#pragma once

#include "gapless/array.hpp"
#include "simt/portable.hpp"

namespace gapless::detail {

/// All have one dtype. The rows of `x` and `y` are contiguous, and pitches and strides count
/// values.
struct product_operands {
  dtype type;
  u64 tokens;   ///< The rows of x and y.
  u64 rows;     ///< Of W, and so the columns of y.
  u64 columns;  ///< Of W and x.
  void const* x;
  u64 x_pitch;
  void const* bias;  ///< May be null.
  i64 bias_stride;
  void* y;
  u64 y_pitch;

  /// The product of `count` tokens, from the one at `first`.
  [[nodiscard]] product_operands part(u64 first, u64 count) const {
    product_operands part = *this;
    part.tokens = count;
    part.x = static_cast<u8 const*>(x) + first * x_pitch * size_of(type);
    part.y = static_cast<u8*>(y) + first * y_pitch * size_of(type);
    return part;
  }
};

/// On this thread, computes the columns of y that belong to `count` dense rows of W from
/// `first_row`. Sums are float32, or float64 for that dtype, and their order depends on the number
/// of columns alone.
void multiply_rows(product_operands const& product, void const* weights, u64 first_row, u64 count);

}  // namespace gapless::detail
