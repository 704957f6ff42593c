// One array's work for `lorenzo` or `cosine`, in plain values that a kernel can take.
#pragma once

#include "codec/bounded/format.hpp"
#include "codec/bounded/tuning.hpp"
#include "codec/common/interleaving.hpp"
#include "codec/common/jobs.hpp"
#include "codec/registry.hpp"

namespace gapless::detail::bounded {

struct encode_job : common::encode_job {
  paged_layout layout;
  thin_axes thin;
  bool tries_cosine;
  bool may_interleave;

  /// Only a step that does not depend on the values makes a grid.
  [[nodiscard]] constexpr bool keeps_grid() const { return !tries_cosine && !is_relative; }

  [[nodiscard]] constexpr bool works_in_float() const { return kind.real_width() == 4; }

  [[nodiscard]] paged_frame output() const { return {layout, frame, length, descriptor}; }

  [[nodiscard]] static encode_job of(encode_request const& request) {
    common::encode_job const job = job_for(request);
    thin_axes const thin = thin_axes_of(job.grid, job.input);
    bool const fills_a_sample = request.desc.shape.count() >= tuning::interleaving_samples;
    return {job, paged_layout::of(request.desc, latest_frame_version), thin,
            request.desc.options.codec == codec::cosine,
            thin.indices > 1 && fills_a_sample && !request.whole.may_be_joined};
  }
};

struct decode_job : common::decode_job {
  paged_layout layout;
  thin_axes thin;

  [[nodiscard]] static decode_job of(decode_request const& request) {
    common::decode_job const job = job_for(request);
    return {job, paged_layout::of(request.desc),
            thin_axes_of(job.grid, job.out, cells_of(request))};
  }
};

}  // namespace gapless::detail::bounded
