#include "codec/common/jobs.hpp"
#include "codec/registry.hpp"

namespace gapless::detail::common {

tiled_input tiled_input_for(descriptor const& desc, strided_array const& input) {
  value_kind const kind = value_kind::of(desc.options, desc.dtype);
  tiled_input tiled{grid_for(desc), input, fill_set::of(desc.options, kind), kind};
  if (kind.is_complex) tiled.input.strides[tiled.grid.axes - 1] = kind.width;
  return tiled;
}

encode_job job_for(encode_request const& request) {
  options const& opts = request.desc.options;
  return {tiled_input_for(request.desc, request.input),
          request.frame,
          request.length,
          given_bound(opts).value_or(0),
          opts.rel_error.has_value(),
          request.whole.range,
          store_descriptor(request.desc)};
}

decode_job job_for(decode_request const& request) {
  tiled_input const tiled = tiled_input_for(request.desc, request.out);
  return {request.frame, tiled.grid, tiled.input, tiled.fills, tiled.kind};
}

tile_region cells_of(decode_request const& request) {
  if (request.part.empty() && request.level == 0) return {};
  shape const& whole = request.desc.shape;
  shape const preview = shape_at_level(whole, request.level);
  tile_region kept{{}, whole.rank() == 0};
  for (std::size_t axis = 0; axis < whole.rank(); ++axis) {
    slice const along = axis < request.part.size() ? request.part[axis] : slice{0, preview[axis]};
    auto const cell = [&](u64 index) {
      return index < preview[axis] ? index << request.level : whole[axis];
    };
    kept.slices[axis] = {cell(along.start), cell(along.stop), max<u64>(cell(along.step), 1)};
  }
  if (whole.rank() < shape::max_rank)
    kept.slices[whole.rank()] = {0, 2};  // a complex number's parts
  return kept;
}

}  // namespace gapless::detail::common
