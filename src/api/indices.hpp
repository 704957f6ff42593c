// Indices along the first axis of a frame's array, as `gather` and `linear_experts` take them.
#pragma once

#include "api/array_checks.hpp"
#include "api/backend.hpp"

namespace gapless::detail {

/// Throws unless the frame's codec can decode by index, and the indices have a dtype for it.
void check_indexing(descriptor const& desc, array_view const& indices, char const* operation);

/// Throws unless the back end can read the indices while it writes `out`.
[[nodiscard]] checked_array check_indices(backend& back_end, array_view const& indices,
                                          checked_array const& out, stream_ref stream);

/// Room in scratch for a dense copy of `array`.
[[nodiscard]] strided_array dense_scratch_like(array_view const& array, codec_call const& call);

/// Enqueues a dense copy of the indices, if they need one. `limit` is the extent of their axis.
[[nodiscard]] gather_indices dense_indices(backend& back_end, context_options const& context_opts,
                                           array_view const& indices, checked_array const& checked,
                                           u64 limit, codec_call const& call);

}  // namespace gapless::detail
