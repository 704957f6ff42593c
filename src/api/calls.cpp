#include <array>
#include <map>
#include <string>

#include "api/calls.hpp"
#include "core/fail.hpp"

namespace gapless::detail {

void release_completed(backend& back_end) {
  if (stream_tracker* const tracker = back_end.tracker()) tracker->release_completed();
}

frame_state& state_on(backend const& back_end, compressed_array const& frame) {
  if (frame.device() != back_end.device()) {
    fail(errc::invalid_argument, "the frame is on ", to_string(frame.device()),
         " but the call runs on ", to_string(back_end.device()), "; move the frame there first");
  }
  return frame_state::of(frame);
}

void require_uncaptured(backend& back_end, stream_ref stream, char const* call) {
  if (back_end.tracker() != nullptr && back_end.tracker()->is_capturing(stream)) {
    fail(errc::invalid_argument, call, " waits, so a graph cannot capture it");
  }
}

frame_view view_of(compressed_array const& frame) {
  return {frame.frame(), frame.descriptor(), frame.is_trusted()};
}

void require_reachable(backend& back_end, array_view const& array, char const* role,
                       stream_ref stream) {
  if (array.shape.count() != 0) back_end.require_reachable(array.data, role, stream);
}

char const* route_of(backend const& back_end, codec_entry const* codec) {
  static auto const* const routes = [] {  // never destroyed, since a trace keeps the pointers
    auto* const made =
        new std::map<codec_entry const*, std::array<std::string, 2>>{{nullptr, {"cpu", "gpu"}}};
    for (codec_entry const* const entry : all_codecs())
      (*made)[entry] = {std::string{"cpu "} + entry->name, std::string{"gpu "} + entry->name};
    return made;
  }();
  return routes
      ->at(codec != nullptr ? &entry_of(codec->id) : nullptr)[back_end.device().is_cuda() ? 1 : 0]
      .c_str();
}

void align_frame(backend& back_end, expected_frame& frame, codec_entry const& entry,
                 codec_call const& call) {
  if (!back_end.device().is_cuda() ||
      reinterpret_cast<std::uintptr_t>(frame.bytes) % entry.can.alignment == 0)
    return;
  auto* const copy = static_cast<u8*>(call.memory.scratch(frame.capacity));
  back_end.copy_in(copy, frame.bytes, frame.capacity, call.stream);
  frame.bytes = copy;
}

}  // namespace gapless::detail
