// The bounded codecs on the CPU.
#pragma once

#include "codec/bounded/jobs.hpp"

namespace gapless::detail::bounded {

/// The first step of a job with a relative bound, alone. It needs no frame.
void find_range_on_cpu(encode_job const& job, value_range* range, unsigned threads);

void encode_on_cpu(encode_job const& job, unsigned threads);

/// Throws what it finds in the frame.
void decode_on_cpu(decode_job const& job, tile_region const& kept, unsigned threads);

}  // namespace gapless::detail::bounded
