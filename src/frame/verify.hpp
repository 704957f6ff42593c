// Checking a frame's header and checksum, whatever its codec.
#pragma once

#include "frame/fault.hpp"
#include "frame/header.hpp"
#include "gapless/device.hpp"

namespace gapless::detail {

/// `range_checksum`, with the widest multiplications that the processor has.
[[nodiscard]] u64 range_checksum_on_cpu(u8 const* bytes, u64 count, u64 offset);

/// The checksum of the body of the frame that starts at `frame`, in host memory. It skips the
/// header.
[[nodiscard]] u64 checksum_on_cpu(u8 const* frame, u32 header_bytes, u64 frame_bytes,
                                  unsigned threads);

/// Throws if the header or the checksum is wrong.
void verify_on_cpu(expected_frame const& frame, unsigned threads);

/// Enqueues the check. `scratch` is one word of device memory.
void verify_on_gpu(expected_frame const& frame, u64* scratch, fault_sink faults, stream_ref stream);

/// Loads the kernels onto the current GPU.
void load_verify_kernels();

}  // namespace gapless::detail
