// From a caller's arguments to jobs. Whatever the host can see to be wrong throws here, before
// anything is enqueued.
#pragma once

#include "frame/jobs.hpp"
#include "gapless/context.hpp"

namespace gapless::detail {

[[nodiscard]] encode_job make_encode_job(array_view const& input, options const& how,
                                         frame_slot const& slot);

[[nodiscard]] expected_frame expect_frame(frame_view const& frame, u32 owner);

[[nodiscard]] decode_job make_decode_job(frame_view const& frame, u32 owner,
                                         mutable_array_view const& out, region part);

/// "float32 (3, 4)".
[[nodiscard]] std::string to_string(dtype type, shape const& extents);

}  // namespace gapless::detail
