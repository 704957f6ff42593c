// Compression options as a Python caller gives them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common.hpp"

namespace gapless::python {

/// One or more fill values. Python sees a number, or a tuple if there are several.
struct fill_list {
  std::vector<double> values;

  /// Two NaNs count as the same value.
  friend bool operator==(fill_list const& a, fill_list const& b);
};

/// `_core.Options`. Unlike `gapless::options`, it records which options were left out, and nothing
/// has checked yet that the others make sense together.
struct given_options {
  std::optional<std::string> codec;
  std::optional<double> abs_error;
  std::optional<double> rel_error;
  std::optional<fill_list> fill_value;
  std::optional<std::uint64_t> chunk_bytes;
  std::optional<double> pointwise_error;

  [[nodiscard]] bool has_bound() const { return abs_error || rel_error || pointwise_error; }
};

/// Throws if there is no codec of that name.
codec codec_from(std::string_view name);

/// Fills in the defaults. Throws if there is no codec of that name.
options with_defaults(given_options const& given);

/// Throws unless the options suit the dtype.
descriptor checked_descriptor(dtype type, nb::handle extents, given_options const& given);

}  // namespace gapless::python

template <>
struct nanobind::detail::type_caster<gapless::python::fill_list> {
  NB_TYPE_CASTER(gapless::python::fill_list, const_name("float | tuple[float, ...]"))

  static handle from_cpp(Value const& fills, rv_policy /*policy*/, cleanup_list* /*cleanup*/) {
    list values;
    for (double const fill : fills.values) values.append(fill);
    return values.size() == 1 ? object(values[0]).release() : nanobind::tuple(values).release();
  }
};
