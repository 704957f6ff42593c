// Many small copies in one launch, among device and pinned memory.
#pragma once

#include <span>

#include "copy/transfer.hpp"
#include "memory/timeline.hpp"

namespace gapless::detail {

/// Loads the kernels onto the current GPU.
void load_gather_kernels();

/// `copies` is not empty, and nor is any of them; `bytes` is their sum. A long list is held on
/// `progress`.
void gather(std::span<transfer const> copies, std::size_t bytes, timeline& progress,
            stream_ref stream);

}  // namespace gapless::detail
