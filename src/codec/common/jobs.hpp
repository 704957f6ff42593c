// One array's work for a codec with an error bound, in plain values that a kernel can take.
#pragma once

#include "codec/codec.hpp"
#include "codec/common/tile_grid.hpp"
#include "codec/fill_values.hpp"

namespace gapless::detail::common {

/// An array that is read tile by tile.
struct tiled_input {
  tile_grid grid;
  strided_array input;
  fill_set fills;
  value_kind kind;
};

struct encode_job : tiled_input {
  u8* frame;    ///< Has room for the largest possible frame.
  u64* length;  ///< Receives the frame's length, unless null.
  double bound;
  bool is_relative;
  value_range const* outer_range;  ///< As in `whole_array`.
  stored_descriptor descriptor;

  [[nodiscard]] constexpr bool finds_range() const { return is_relative && outer_range == nullptr; }
};

struct decode_job {
  expected_frame frame;
  tile_grid grid;
  strided_array out;
  fill_set fills;
  value_kind kind;
};

[[nodiscard]] tiled_input tiled_input_for(descriptor const& desc, strided_array const& input);
[[nodiscard]] encode_job job_for(encode_request const& request);
[[nodiscard]] decode_job job_for(decode_request const& request);

/// The cells of the whole array that the request's region, or region of a preview, stands for.
[[nodiscard]] tile_region cells_of(decode_request const& request);

}  // namespace gapless::detail::common
