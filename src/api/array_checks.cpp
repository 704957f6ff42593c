#include "api/array_checks.hpp"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "core/fail.hpp"

namespace gapless::detail {
namespace {

bool ranges_overlap(std::span<std::byte const> a, std::span<std::byte const> b) {
  auto const a_at = reinterpret_cast<std::uintptr_t>(a.data());
  auto const b_at = reinterpret_cast<std::uintptr_t>(b.data());
  return !a.empty() && !b.empty() && a_at < b_at + b.size() && b_at < a_at + a.size();
}

}  // namespace

std::string to_string(dtype type, shape const& extents) {
  return std::string{name_of(type)} + " " + gapless::to_string(extents);
}

checked_array check_array(array_view const& array, char const* role) {
  auto* const data = static_cast<u8*>(const_cast<void*>(array.data));
  u64 const width = size_of(array.dtype);
  u64 const bytes = array.shape.count() * width;
  checked_array checked{dense_array(data, array.shape, width), {data, bytes}, true};
  if (bytes == 0) return checked;
  if (data == nullptr) fail(errc::invalid_argument, role, " is a null pointer");
  if (array.strides.empty()) return checked;
  if (array.strides.size() != array.shape.rank()) {
    fail(errc::invalid_argument, role, " has ", array.strides.size(), " strides for shape ",
         gapless::to_string(array.shape));
  }

  constexpr i64 beyond_any_memory = i64{1} << 58;
  i64 lowest = 0;
  i64 highest = 0;
  for (std::size_t axis = 0; axis < array.shape.rank(); ++axis) {
    if (array.shape[axis] == 1) continue;
    i64 const stride = array.strides[axis];
    auto const steps = static_cast<i64>(array.shape[axis] - 1);
    i64 const limit = beyond_any_memory / static_cast<i64>(width) / steps;
    if (stride > limit || stride < -limit) {
      fail(errc::invalid_argument, role, " has stride ", stride, " on axis ", axis,
           ", which leaves the address space; strides count values, not bytes");
    }
    checked.strides[axis] = stride * static_cast<i64>(width);
    (stride < 0 ? lowest : highest) += steps * checked.strides[axis];
  }
  checked.reach = {data + lowest, static_cast<u64>(highest - lowest) + width};
  checked.is_dense = is_dense(checked, array.shape, width);
  return checked;
}

checked_array check_output(mutable_array_view const& array, char const* role) {
  checked_array const checked = check_array(array, role);
  if (checked.is_dense) return checked;

  // Each axis must step over all that the finer ones cover.
  std::vector<std::pair<u64, u64>> axes;
  for (std::size_t axis = 0; axis < array.shape.rank(); ++axis) {
    if (array.shape[axis] > 1) axes.emplace_back(std::abs(array.strides[axis]), array.shape[axis]);
  }
  std::ranges::sort(axes);
  u64 covered = 1;
  for (auto const& [stride, extent] : axes) {
    if (stride < covered) {
      fail(errc::invalid_argument, role, " has strides that overlap or interleave, as a broadcast ",
           "array's do; each value needs memory of its own");
    }
    covered += stride * (extent - 1);
  }
  return checked;
}

void require_aligned(checked_array const& array, dtype type, char const* role) {
  if (!array.reach.empty() && reinterpret_cast<std::uintptr_t>(array.data) % size_of(type) != 0) {
    fail(errc::invalid_argument, role, " is not aligned to the ", size_of(type), " bytes of a ",
         name_of(type), "; use an aligned copy");
  }
}

void require_apart(checked_array const& array, std::span<std::byte const> frame, char const* role) {
  if (ranges_overlap(std::as_bytes(array.reach), frame))
    fail(errc::invalid_argument, role,
         " overlaps the frame's buffer; gapless cannot work in place");
}

void require_apart(checked_array const& out, checked_array const& input, char const* input_role) {
  if (ranges_overlap(std::as_bytes(out.reach), std::as_bytes(input.reach)))
    fail(errc::invalid_argument, "out overlaps ", input_role, "; give it memory of its own");
}

}  // namespace gapless::detail
