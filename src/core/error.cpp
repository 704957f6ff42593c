#include "core/fail.hpp"

namespace gapless {

std::string_view name_of(errc code) noexcept {
  switch (code) {
    case errc::ok: return "ok";
    case errc::invalid_argument: return "invalid_argument";
    case errc::buffer_too_small: return "buffer_too_small";
    case errc::not_gapless_data: return "not_gapless_data";
    case errc::unsupported_format: return "unsupported_format";
    case errc::truncated: return "truncated";
    case errc::corrupt: return "corrupt";
    case errc::checksum_mismatch: return "checksum_mismatch";
    case errc::descriptor_mismatch: return "descriptor_mismatch";
    case errc::no_gpu: return "no_gpu";
    case errc::cuda: return "cuda";
    case errc::out_of_memory: return "out_of_memory";
    case errc::io: return "io";
    case errc::over_budget: return "over_budget";
    case errc::fallback: return "fallback";
    case errc::missing_key: return "missing_key";
    case errc::missing_library: return "missing_library";
    case errc::reference_mismatch: return "reference_mismatch";
  }
  return "unknown";
}

void detail::raise_frame_fault(errc code) {
  switch (code) {
    case errc::ok: return;
    case errc::invalid_argument:
      fail(code, "an index is negative, or past the end of the first axis");
    case errc::not_gapless_data:
      fail(code, "these bytes are not a gapless frame: they do not start with its magic number");
    case errc::unsupported_format:
      fail(code, "the frame uses a format version or tile mode that this release does not know; ",
           "upgrade gapless, or verify the frame if it may be damaged");
    case errc::truncated:
      fail(code, "the frame is truncated: it is longer than the buffer that holds it");
    case errc::checksum_mismatch:
      fail(code, "the frame is damaged: its bytes do not match its checksum");
    case errc::descriptor_mismatch:
      fail(code, "the frame's header gives another codec, dtype or shape than the descriptor; ",
           "pass the descriptor that was made with this frame");
    case errc::reference_mismatch:
      fail(code, "the reference is not the array that the frame was compressed against; ",
           "if it was to be updated in place, it has been left as it was");
    default: fail(code, "the frame is damaged: its header, code table or a tile is not valid");
  }
}

}  // namespace gapless
