// The launch shapes of the lossless kernels, tuned on an H100. None of them changes a frame.
#pragma once

#include "core/portable.hpp"

namespace gapless::detail::lossless::tuning {

/// Threads that sample one array: many when the GPU is otherwise empty, few when arrays fill it.
inline constexpr u32 plan_threads_alone = 1024;
inline constexpr u32 plan_threads_in_crowd = 256;

/// Tiles, and so warps, in an encoding block. Four such blocks fill an H100's shared memory, so
/// that some compute while others wait for their input or their place in the frame.
inline constexpr u32 encode_warps = 4;
inline constexpr u32 encode_blocks_per_sm = 4;

/// From this size on, an array's encode table is built once and kept in scratch. Below it each
/// block builds its own, which keeps scratch under 2% of the input.
inline constexpr u64 min_bytes_for_kept_table = 128 << 10;

/// The most warps in a decoding block. Two such blocks fill an H100's shared memory.
inline constexpr u32 decode_warps = 10;
inline constexpr u32 decode_blocks_per_sm = 2;

/// How many times over a batch of large arrays fills the GPU with decoding blocks.
inline constexpr u32 batch_waves = 4;

}  // namespace gapless::detail::lossless::tuning
