// One array's work for `lorenzo` or `cosine`, in plain values that a kernel can take.
#pragma once

#include "codec/bounded/format.hpp"
#include "codec/common/jobs.hpp"
#include "codec/registry.hpp"

namespace gapless::detail::bounded {

struct encode_job : common::encode_job {
  paged_layout layout;
  bool tries_cosine;

  /// Only a step that does not depend on the values makes a grid.
  [[nodiscard]] constexpr bool keeps_grid() const { return !tries_cosine && !is_relative; }

  [[nodiscard]] paged_frame output() const { return {layout, frame, length, descriptor}; }

  [[nodiscard]] static encode_job of(encode_request const& request) {
    return {job_for(request), paged_layout::of(request.desc, latest_frame_version),
            request.desc.options.codec == codec::cosine};
  }
};

struct decode_job : common::decode_job {
  paged_layout layout;

  [[nodiscard]] static decode_job of(decode_request const& request) {
    return {job_for(request), paged_layout::of(request.desc)};
  }
};

}  // namespace gapless::detail::bounded
