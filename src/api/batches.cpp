#include "api/batches.hpp"
#include "core/fail.hpp"

namespace gapless::detail {

namespace {

staging_copy dense_copy_of(strided_array const& array, array_view const& view) {
  auto const width = static_cast<u32>(size_of(view.dtype));
  return {0,     0,
          array, view.shape,
          width, view.shape.count() * width,
          0,     dense_array(nullptr, view.shape, width)};
}

/// For a codec that does not select regions. Narrows the request to the units that `part` touches,
/// and tells the copy where the region's values are among theirs.
void narrow(decode_request& request, staging_copy& copy, region part, u64 unit_bytes) {
  shape const& whole = request.desc.shape;
  copy.staged = dense_array(nullptr, whole, copy.width);
  u64 first = 0;
  u64 span = copy.width;
  for (std::size_t axis = 0; axis < whole.rank(); ++axis) {
    slice const along = axis < part.size() ? part[axis] : slice{};
    first += along.start * copy.staged.strides[axis];
    copy.staged.strides[axis] *= static_cast<i64>(min(along.step, whole[axis]));
    span += (copy.shape[axis] - 1) * copy.staged.strides[axis];
  }
  request.first_byte = first - first % unit_bytes;
  request.end_byte = min(round_up(first + span, unit_bytes), request.end_byte);
  copy.room_bytes = request.end_byte - request.first_byte;
  copy.start = first - request.first_byte;
}

/// A request's reference, if its codec takes one.
struct checked_reference {
  checked_array array{};
  std::optional<staging_copy> copy;

  checked_reference(descriptor const& desc, array_view const* given) {
    codec_entry const& entry = entry_of(desc);
    if (entry.can.takes_reference != (given != nullptr)) {
      fail(errc::invalid_argument, "the ", entry.name,
           given == nullptr
               ? " codec stores the changes from a reference, which this call needs too"
               : " codec takes no reference");
    }
    if (given == nullptr) return;
    if (given->dtype != desc.dtype || given->shape != desc.shape) {
      fail(errc::invalid_argument, "the reference is ", to_string(given->dtype, given->shape),
           " but the array is ", to_string(desc.dtype, desc.shape));
    }
    array = check_array(*given, "the reference");
    if (array.reach.empty() || !needs_staging(entry, array.data, array.is_dense)) return;
    copy = dense_copy_of(array, *given);
    copy->is_reference = true;
    copy->is_values = false;
  }

  [[nodiscard]] bool is(checked_array const& other, shape const& extents) const {
    for (std::size_t axis = 0; axis < extents.rank(); ++axis) {
      if (extents[axis] > 1 && array.strides[axis] != other.strides[axis]) return false;
    }
    return array.data == other.data;
  }
};

}  // namespace

bool needs_staging(codec_entry const& entry, void const* data, bool is_dense) {
  return !entry.can.takes_strides &&
         (!is_dense || reinterpret_cast<std::uintptr_t>(data) % entry.can.alignment != 0);
}

template <class Request>
void request_batch<Request>::append(codec_entry const& entry, Request const& request,
                                    std::optional<staging_copy> const& copy,
                                    std::optional<staging_copy> const& reference_copy) {
  std::size_t group = 0;
  while (group < groups.size() && groups[group].codec->cpu != entry.cpu) ++group;
  if (group == groups.size()) groups.push_back({&entry, {}});
  for (auto const* const given : {&copy, &reference_copy}) {
    if (!*given) continue;
    staging_copy& added = staging.emplace_back(**given);
    added.group = group;
    added.request = groups[group].requests.size();
    if (summary.fallback == nullptr) summary.fallback = entry.can.staging_reason;
  }
  groups[group].requests.push_back(request);
}

template <class Request>
staged_copies request_batch<Request>::stage(call_memory& memory) {
  if (staging.empty()) return {};
  u64 bytes = 0;
  for (staging_copy const& copy : staging) bytes += round_up(copy.room_bytes, vec_bytes);
  auto* room = static_cast<u8*>(memory.scratch(bytes));
  staged_copies pairs;
  for (staging_copy const& copy : staging) {
    Request& request = groups[copy.group].requests[copy.request];
    strided_array staged = copy.staged;
    staged.data = room + copy.start;
    constexpr bool encodes = std::is_same_v<Request, encode_request>;
    if (copy.is_reference) request.reference = room;
    if (copy.is_reference || encodes)
      pairs.before.push_back(pair_bytes(staged, copy.array, copy.shape, copy.width));
    if constexpr (encodes) {
      if (copy.is_values) request.input = staged;
    } else if (copy.is_values) {
      request.out = dense_array(room, copy.shape, copy.width);
      if (copy.shape.count() != 0)
        pairs.after.push_back(pair_bytes(copy.array, staged, copy.shape, copy.width));
    }
    room += round_up(copy.room_bytes, vec_bytes);
  }
  return pairs;
}

template struct request_batch<encode_request>;
template struct request_batch<decode_request>;

void encode_batch::add(array_view const& input, options const& opts, frame_slot const& slot,
                       whole_array const& whole, array_view const* reference) {
  descriptor const desc = describe(input, opts);
  checked_array const array = check_array(input, "the input");
  if (u64 const needed = max_frame_bytes(desc); slot.bytes.size() < needed) {
    fail(errc::buffer_too_small, "the frame's buffer holds ", slot.bytes.size(),
         " bytes but this input may need ", needed, "; size it with max_frame_bytes()");
  }
  if (slot.bytes.data() == nullptr) fail(errc::invalid_argument, "the frame is a null pointer");
  require_apart(array, slot.bytes, "the input");
  codec_entry const& entry = entry_of(desc);
  if (entry.can.takes_strides) require_aligned(array, input.dtype, "the input");

  std::optional<staging_copy> copy;
  if (!array.reach.empty() && needs_staging(entry, array.data, array.is_dense))
    copy = dense_copy_of(array, input);
  checked_reference const against{desc, reference};
  require_apart(against.array, slot.bytes, "the reference");
  append(entry,
         {desc, array, reinterpret_cast<u8*>(slot.bytes.data()), slot.length, whole,
          against.array.data},
         copy, against.copy);
  summary.add(entry, array_bytes(desc));
}

void decode_batch::add(frame_view const& frame, u32 owner, mutable_array_view const& out,
                       region part, u32 level, array_view const* reference) {
  descriptor const& desc = frame.descriptor;
  codec_entry const& entry = entry_of(desc);
  if (level != 0 && !entry.can.has_previews) {
    fail(errc::invalid_argument, "only the ",
         codec_names([](codec_entry const& other) { return other.can.has_previews; }),
         " codec has levels, and this frame is ", entry.name,
         "; a region with steps takes every nth value");
  }
  if (shape const wanted = shape_of(part, shape_at_level(desc.shape, level));
      out.dtype != desc.dtype || out.shape != wanted) {
    fail(errc::invalid_argument, "out is ", to_string(out.dtype, out.shape), " but the ",
         !part.empty() ? "region is "
         : level != 0  ? "preview is "
                       : "frame holds ",
         to_string(desc.dtype, wanted));
  }
  checked_array const array = check_output(out, "out");
  require_apart(array, frame.bytes, "out");
  decode_request request{desc, expect_frame(frame, owner), array,           part, level,
                         0,    array_bytes(desc),          frame.is_trusted};
  if (entry.can.takes_strides) require_aligned(array, out.dtype, "out");

  std::optional<staging_copy> copy;
  if (!array.reach.empty() && needs_staging(entry, array.data, array.is_dense))
    copy = dense_copy_of(array, out);
  if (!entry.can.selects_regions && out.shape != desc.shape) {
    bool const has_units = entry.decode_unit_bytes != nullptr;
    if (!array.reach.empty()) {
      copy = dense_copy_of(array, out);
      narrow(request, *copy, part, has_units ? entry.decode_unit_bytes(desc) : array_bytes(desc));
      bool const is_exact = copy->room_bytes == array_bytes(describe(out));
      if (is_exact && !needs_staging(entry, array.data, array.is_dense)) copy.reset();
    } else if (has_units) {
      request.end_byte = 0;
    } else if (request.end_byte != 0) {  // the frame is checked, though nothing of it is kept
      copy = dense_copy_of(array, out);
      copy->room_bytes = request.end_byte;
    }
  }
  checked_reference against{desc, reference};
  request.reference = against.array.data;
  if (reference == nullptr || out.shape != desc.shape || !against.is(array, desc.shape)) {
    require_apart(array, against.array, "the reference without being the same array");
  } else if (against.copy) {
    against.copy->is_values = true;
    copy.reset();
  }
  append(entry, request, copy, against.copy);
  summary.add(entry, array_bytes(describe(out)));
}

void decode_batch::add_check(frame_view const& frame, u32 owner, array_view const& reference) {
  descriptor const& desc = frame.descriptor;
  checked_reference const against{desc, &reference};
  append(entry_of(desc),
         {desc, expect_frame(frame, owner), {}, {}, 0, 0, 0, false, against.array.data}, {},
         against.copy);
}

expected_frame expect_frame(frame_view const& frame, u32 owner) {
  descriptor const& desc = frame.descriptor;
  u64 const least = sizes_of(desc).least_frame_bytes;
  if (frame.bytes.size() < least) {
    fail(errc::truncated, "the frame is truncated, or the descriptor is another's: a frame of ",
         to_string(desc.dtype, desc.shape), " has at least ", least, " bytes, and this one has ",
         frame.bytes.size());
  }
  if (frame.bytes.data() == nullptr) fail(errc::invalid_argument, "the frame is a null pointer");
  stored_descriptor const stored = store_descriptor(desc);
  return {reinterpret_cast<u8 const*>(frame.bytes.data()),
          frame.bytes.size(),
          stored.digest(),
          least,
          stored.header_bytes(),
          owner};
}

measure_job make_measure_job(array_view const& original, array_view const& restored,
                             options const& opts, error_stats* result) {
  dtype const type = original.dtype;
  if (restored.dtype != type || restored.shape != original.shape) {
    fail(errc::invalid_argument, "the original is ", to_string(type, original.shape),
         " but the restored array is ", to_string(restored.dtype, restored.shape));
  }
  value_kind const kind = value_kind::of({}, type, "measure");
  if (result == nullptr) fail(errc::invalid_argument, "the result is a null pointer");
  auto const checked = [&](array_view const& view, char const* role) {
    checked_array const array = check_array(view, role);
    require_aligned(array, type, role);
    return array;
  };
  return {pair_values(checked(original, "the original"), checked(restored, "the restored array"),
                      original.shape, static_cast<u32>(size_of(type))),
          kind, fill_set::of(opts, kind), result};
}

}  // namespace gapless::detail
