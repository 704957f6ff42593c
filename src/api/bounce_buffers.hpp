// Hands every decode on a GPU to its driver, through bounce buffers where the driver cannot take
// the bytes as they are.
//
// If the GPU's driver takes only trusted bytes, untrusted ones are copied to the host and decoded
// by the CPU's driver. That waits for the stream, and throws what it finds at once. Bytes that are
// misaligned, or out of the GPU's reach, are copied to scratch. Only a build with CUDA has this.
#pragma once

#include "codec/codec.hpp"

namespace gapless::detail {

/// Throws if the codec has none.
[[nodiscard]] codec_driver const& gpu_driver_of(codec_entry const& entry);

/// `entry` has the drivers of all the requests.
void decode_on_gpu(codec_entry const& entry, std::span<decode_request> requests,
                   codec_call const& call);

void decode_on_gpu(foreign_chunks const& batch, bool is_trusted, codec_call const& call);

}  // namespace gapless::detail
