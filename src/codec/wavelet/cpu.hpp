// The wavelet codec on the CPU.
#pragma once

#include <span>

#include "codec/bounded/jobs.hpp"
#include "memory/call_memory.hpp"

namespace gapless::detail::wavelet {

/// Jobs take turns, in one piece of scratch.
void encode_on_cpu(std::span<bounded::encode_job const> jobs, call_memory& memory,
                   unsigned threads);

/// Throws what it finds in a frame. `kept` and `level` apply to every job.
void decode_on_cpu(std::span<bounded::decode_job const> jobs, bounded::tile_region const& kept,
                   u32 level, call_memory& memory, unsigned threads);

}  // namespace gapless::detail::wavelet
