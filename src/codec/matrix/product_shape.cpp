// The rules come from timing many shapes on an H200, for matrices of 1,024 to 18,944 rows. What
// mattered, in this order, was an equal share for each multiprocessor, as many warps as it holds,
// and tall panels, whose warps share their activations.

#include "codec/matrix/product_shape.hpp"

#include <bit>

namespace gapless::detail::matrix {

namespace {

constexpr u32 most_row_warps = 10;

/// Fewer would spend more on copying their activations than a split costs.
constexpr u32 least_row_warps(u32 token_groups) {
  return token_groups == 8 ? 4 : min(token_groups, 2);
}

/// With this few warps, one payload for each is too little in flight to keep memory busy.
constexpr u32 few_warps = 16;

/// The least number that cuts `work` into as few parts as `most` does.
u32 evened(u32 work, u32 most) { return ceil_div(work, ceil_div(work, most)); }

}  // namespace

product_shape choose_shape(frame_layout const& layout, u32 tokens, u32 matrices,
                           gpu_limits limits) {
  auto const strips = static_cast<u32>(layout.strips());
  auto const turns = static_cast<u32>(layout.strip_items());
  product_shape shape{.token_groups = std::bit_ceil(ceil_div(tokens, group_tokens)),
                      .matrices = matrices};
  bool const is_one_group = shape.token_groups == 1;

  // Two panels of one strip need no barriers, so they can have more warps than one panel of two.
  // Each warp then has its own activations, for which there is room if the tokens are very few.
  auto const strips_each =
      static_cast<u32>(min<u64>(ceil_div(u64{strips} * matrices, limits.multiprocessors), strips));
  u32 const blocks_each = tokens <= 4 && strips_each == 2 ? 2 : 1;
  shape.row_warps = max(evened(strips_each / blocks_each, most_row_warps),
                        min(least_row_warps(shape.token_groups), strips));
  shape.blocks = min(ceil_div(strips, shape.row_warps), blocks_each * limits.multiprocessors);

  // Splits cost a second launch, which a single group of tokens does not win back.
  if (!is_one_group) shape.splits = max(min(limits.multiprocessors / shape.blocks, turns / 4), 1);

  auto const fits = [&] {
    return shared_layout{shape, tokens}.bytes <= limits.shared_bytes / blocks_each;
  };
  shape.column_warps = most_warps(shape.token_groups) / blocks_each / shape.row_warps;
  while (shape.column_warps > 1 && !fits()) --shape.column_warps;
  shape.column_warps = evened(ceil_div(turns, shape.splits), shape.column_warps);

  shape.stages = 2;
  if (blocks_each * shape.warps() > few_warps || !fits()) shape.stages = 1;
  return shape;
}

}  // namespace gapless::detail::matrix
