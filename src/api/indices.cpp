#include "api/indices.hpp"

#include "api/calls.hpp"
#include "core/fail.hpp"

namespace gapless::detail {

namespace {

bool can_gather(codec_entry const& entry) { return entry.cpu->gather != nullptr; }

}  // namespace

void check_indexing(descriptor const& desc, array_view const& indices, char const* operation) {
  if (!can_gather(entry_of(desc))) {
    fail(errc::invalid_argument, operation, " takes a frame of ", codec_names(can_gather),
         ", and this one is ", name_of(desc.options.codec), "; decompress a region instead");
  }
  if (desc.shape.rank() == 0)
    fail(errc::invalid_argument, "the frame's array has no axis to gather along");
  if (indices.dtype != dtype::int32 && indices.dtype != dtype::int64)
    fail(errc::invalid_argument, "indices are int32 or int64, not ", name_of(indices.dtype));
  if (desc.shape[0] == 0 && indices.shape.count() != 0) raise_frame_fault(errc::invalid_argument);
}

checked_array check_indices(backend& back_end, array_view const& indices, checked_array const& out,
                            stream_ref stream) {
  checked_array const checked = check_array(indices, "indices");
  require_aligned(checked, indices.dtype, "indices");
  require_apart(out, checked, "indices");
  require_reachable(back_end, indices, "indices", stream);
  return checked;
}

strided_array dense_scratch_like(array_view const& array, codec_call const& call) {
  return dense_array(static_cast<u8*>(call.memory.scratch(array_bytes(describe(array)))),
                     array.shape, size_of(array.dtype));
}

gather_indices dense_indices(backend& back_end, context_options const& context_opts,
                             array_view const& indices, checked_array const& checked, u64 limit,
                             codec_call const& call) {
  gather_indices dense{checked.data, indices.shape.count(), limit, indices.dtype == dtype::int64};
  if (checked.is_dense) return dense;
  strided_array const copy = dense_scratch_like(indices, call);
  back_end.copy_strided(
      pair_bytes(copy, checked, indices.shape, static_cast<u32>(size_of(indices.dtype))),
      context_opts, call.stream);
  dense.data = copy.data;
  return dense;
}

}  // namespace gapless::detail
