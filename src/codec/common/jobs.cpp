#include "codec/common/jobs.hpp"
#include "codec/registry.hpp"

namespace gapless::detail::common {

tiled_input tiled_input_for(descriptor const& desc, strided_array const& input) {
  return {grid_for(desc.shape), input, fill_set::of(desc.options, desc.dtype), desc.dtype};
}

encode_job job_for(encode_request const& request) {
  options const& opts = request.desc.options;
  return {tiled_input_for(request.desc, request.input),
          request.frame,
          request.length,
          opts.abs_error.value_or(opts.rel_error.value_or(0)),
          opts.rel_error.has_value(),
          request.outer_range,
          store_descriptor(request.desc)};
}

decode_job job_for(decode_request const& request) {
  descriptor const& desc = request.desc;
  return {request.frame, grid_for(desc.shape), request.out, fill_set::of(desc.options, desc.dtype),
          desc.dtype};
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
  return kept;
}

}  // namespace gapless::detail::common
