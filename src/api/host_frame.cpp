#include "api/host_frame.hpp"

#include <utility>

#include "api/frame_state.hpp"
#include "core/fail.hpp"

namespace gapless::detail {

compressed_array checked_frame(buffer storage, array_limit max_array_bytes) {
  frame_info const info = read_header(storage.bytes(), max_array_bytes);
  if (info.frame_bytes > storage.size()) {
    fail(errc::truncated, "the frame is truncated: it has ", storage.size(), " of its ",
         info.frame_bytes, " bytes");
  }
  compressed_array frame{info.descriptor, std::move(storage)};
  frame_state::of(frame).set_length(info.frame_bytes);
  context{device::cpu()}.verify(frame, {});
  return frame;
}

}  // namespace gapless::detail
