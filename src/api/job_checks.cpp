#include "api/job_checks.hpp"

#include <tuple>

#include "codec/lossless/format.hpp"
#include "core/fail.hpp"

namespace gapless {
namespace detail {
namespace {

lossless::frame_layout layout_of(descriptor const& what) {
  std::ignore = name_of(what.options.codec);  // throws for a number that names none
  lossless::frame_layout const layout{store_descriptor(what).header_bytes(), array_bytes(what)};
  if (layout.max_frame_bytes() >= lossless::index_entry::max_offset) {
    fail(errc::invalid_argument, "an array of ", layout.array_bytes,
         " bytes is too large for one frame, which holds 8 TiB; compress it in parts");
  }
  return layout;
}

/// The array's bytes, if it has any and they are dense and in C order.
std::span<u8 const> dense_bytes(array_view const& array, char const* role) {
  u64 const bytes = array_bytes(describe(array));
  if (bytes == 0) return {};
  if (array.data == nullptr) fail(errc::invalid_argument, role, " is a null pointer");
  if (!array.strides.empty() && array.strides.size() != array.shape.rank()) {
    fail(errc::invalid_argument, role, " has ", array.strides.size(), " strides for shape ",
         gapless::to_string(array.shape));
  }
  u64 dense_stride = 1;
  for (std::size_t axis = array.strides.size(); axis-- > 0;) {
    if (array.shape[axis] > 1 && array.strides[axis] != static_cast<i64>(dense_stride)) {
      fail(errc::invalid_argument, role, " is not dense and in C order: axis ", axis,
           " has stride ", array.strides[axis], ", not ", dense_stride, "; use a contiguous copy");
    }
    dense_stride *= array.shape[axis];
  }
  return {static_cast<u8 const*>(array.data), bytes};
}

void require_apart(std::span<u8 const> array, std::span<std::byte const> frame, char const* role) {
  auto const array_at = reinterpret_cast<std::uintptr_t>(array.data());
  auto const frame_at = reinterpret_cast<std::uintptr_t>(frame.data());
  if (array_at < frame_at + frame.size() && frame_at < array_at + array.size()) {
    fail(errc::invalid_argument, role,
         " overlaps the frame's buffer; gapless cannot work in place");
  }
}

}  // namespace

std::string to_string(dtype type, shape const& extents) {
  return std::string{name_of(type)} + " " + gapless::to_string(extents);
}

encode_job make_encode_job(array_view const& input, options const& how, frame_slot const& slot) {
  descriptor const what = describe(input, how);
  std::span<u8 const> const bytes = dense_bytes(input, "the input");
  if (u64 const needed = max_frame_bytes(what); slot.bytes.size() < needed) {
    fail(errc::buffer_too_small, "the frame's buffer holds ", slot.bytes.size(),
         " bytes but this input may need ", needed, "; size it with max_frame_bytes()");
  }
  if (slot.bytes.data() == nullptr) fail(errc::invalid_argument, "the frame is a null pointer");
  require_apart(bytes, slot.bytes, "the input");
  return {bytes.data(), bytes.size(), reinterpret_cast<u8*>(slot.bytes.data()), slot.length,
          store_descriptor(what)};
}

expected_frame expect_frame(frame_view const& frame, u32 owner) {
  descriptor const& what = frame.descriptor;
  lossless::frame_layout const layout = layout_of(what);
  if (frame.bytes.size() < layout.payloads_at()) {
    fail(errc::truncated, "the frame is truncated, or the descriptor is another's: a frame of ",
         to_string(what.dtype, what.shape), " has at least ", layout.payloads_at(),
         " bytes, and this one has ", frame.bytes.size());
  }
  if (frame.bytes.data() == nullptr) fail(errc::invalid_argument, "the frame is a null pointer");
  return {reinterpret_cast<u8 const*>(frame.bytes.data()),
          frame.bytes.size(),
          store_descriptor(what).digest(),
          layout.payloads_at(),
          layout.header_bytes,
          owner};
}

decode_job make_decode_job(frame_view const& frame, u32 owner, mutable_array_view const& out,
                           region part) {
  descriptor const& what = frame.descriptor;
  if (shape const wanted = shape_of(part, what.shape);
      out.dtype != what.dtype || out.shape != wanted) {
    fail(errc::invalid_argument, "out is ", to_string(out.dtype, out.shape), " but the ",
         part.empty() ? "frame holds " : "region is ", to_string(what.dtype, wanted));
  }
  require_apart(dense_bytes(out, "out"), frame.bytes, "out");
  return {expect_frame(frame, owner), static_cast<u8*>(out.data), array_bytes(what)};
}

}  // namespace detail

std::uint64_t max_frame_bytes(descriptor const& what) {
  return detail::layout_of(what).max_frame_bytes();
}

}  // namespace gapless
