// What the host can see of a caller's array. `role` is what a message calls it.
#pragma once

#include <span>

#include "core/strides.hpp"

namespace gapless::detail {

struct checked_array : strided_array {
  std::span<u8 const> reach;  ///< From its lowest byte to its highest.
  bool is_dense;
};

[[nodiscard]] checked_array check_array(array_view const& array, char const* role);

/// The same as `check_array`, except that it also throws if two values may share memory.
[[nodiscard]] checked_array check_output(mutable_array_view const& array, char const* role);

/// For work on values rather than bytes.
void require_aligned(checked_array const& array, dtype type, char const* role);

void require_apart(checked_array const& array, std::span<std::byte const> frame, char const* role);

/// For a call that reads `input` while it writes `out`.
void require_apart(checked_array const& out, checked_array const& input, char const* input_role);

/// "float32 (3, 4)".
[[nodiscard]] std::string to_string(dtype type, shape const& extents);

}  // namespace gapless::detail
