// Options and descriptors.

#include <nanobind/operators.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cmath>
#include <new>

#include "codec/fill_values.hpp"
#include "codec/registry.hpp"
#include "common.hpp"
#include "core/fail.hpp"
#include "options.hpp"

namespace gapless::python {
namespace {

using namespace nb::literals;
using detail::fail;

/// Calls visit(name, member) for each option. Stored pickles depend on this order, so a new option
/// goes last.
template <class Visit>
void for_each_option(Visit const& visit) {
  visit("codec", &given_options::codec);
  visit("abs_error", &given_options::abs_error);
  visit("rel_error", &given_options::rel_error);
  visit("fill_value", &given_options::fill_value);
  visit("chunk_bytes", &given_options::chunk_bytes);
  visit("pointwise_error", &given_options::pointwise_error);
}

std::optional<double> number_from(nb::handle given, char const* name) {
  if (given.is_none()) return std::nullopt;
  double number = 0;
  if (!nb::try_cast(given, number)) {
    fail(errc::invalid_argument, name, " is a number, not ", nb::repr(given).c_str());
  }
  return number;
}

std::optional<fill_list> listed(std::vector<double> values) {
  return values.empty() ? std::nullopt : std::optional{fill_list{std::move(values)}};
}

std::optional<fill_list> fills_from(nb::handle given) {
  if (given.is_none()) return std::nullopt;
  std::vector<double> values(1);
  if (!nb::try_cast(given, values.front()) && !nb::try_cast(given, values)) {
    fail(errc::invalid_argument, "fill_value is a number or a list of numbers, not ",
         nb::repr(given).c_str());
  }
  return listed(std::move(values));
}

std::optional<std::uint64_t> count_from(nb::handle given, char const* name) {
  if (given.is_none()) return std::nullopt;
  std::uint64_t count = 0;
  if (!nb::try_cast(given, count) || count == 0) {
    fail(errc::invalid_argument, name, " is a whole number above 0, not ", nb::repr(given).c_str());
  }
  return count;
}

/// Defines a constructor that takes arguments of the `Leading` types and then every option by name.
/// make(leading..., given_options) returns the new object.
template <class... Leading, class T, class Make, class... Names>
void def_init_with_options(nb::class_<T>& type, Make make, Names const&... leading_names) {
  type.def(
      "__init__",
      [make](T* self, Leading... leading, std::optional<std::string> method, nb::handle abs_error,
             nb::handle rel_error, nb::handle fill_value, nb::handle chunk_bytes,
             nb::handle pointwise_error) {
        new (self) T{make(leading...,
                          given_options{std::move(method), number_from(abs_error, "abs_error"),
                                        number_from(rel_error, "rel_error"), fills_from(fill_value),
                                        count_from(chunk_bytes, "chunk_bytes"),
                                        number_from(pointwise_error, "pointwise_error")})};
      },
      leading_names..., "codec"_a = nb::none(), "abs_error"_a = nb::none(),
      "rel_error"_a = nb::none(), "fill_value"_a = nb::none(), "chunk_bytes"_a = nb::none(),
      "pointwise_error"_a = nb::none());
}

/// A descriptor's options, with its defaults spelled out.
given_options options_in(descriptor const& desc) {
  options const& opts = desc.options;
  std::uint64_t const chunk_bytes = detail::chunk_bytes_of(opts);
  return {std::string{name_of(opts.codec)},
          opts.abs_error,
          opts.rel_error,
          listed(detail::fill_values_of(opts)),
          chunk_bytes != 0 ? std::optional{chunk_bytes} : std::nullopt,
          opts.pointwise_error};
}

nb::dict as_dict(given_options const& given) {
  nb::dict fields;
  for_each_option([&](char const* name, auto member) { fields[name] = given.*member; });
  return fields;
}

bool is_empty(given_options const& given) {
  bool has_any = false;
  for_each_option([&](char const*, auto member) { has_any |= (given.*member).has_value(); });
  return !has_any;
}

void require_same_as(given_options const& given, compressed_array const& out) {
  given_options const existing = options_in(out.descriptor());
  for_each_option([&](char const* name, auto member) {
    if (!(given.*member) || given.*member == existing.*member) return;
    fail(errc::invalid_argument, "out was made with ", name, "=",
         nb::repr(nb::cast(existing.*member)).c_str(), ", not ",
         nb::repr(nb::cast(given.*member)).c_str(), "; a frame keeps its options");
  });
}

/// The constructor's arguments by name, in its order.
nb::dict fields_of(descriptor const& desc) {
  nb::dict fields;
  fields["dtype"] = name_of(desc.dtype);
  fields["shape"] = to_tuple(desc.shape);
  fields.update(as_dict(options_in(desc)));
  return fields;
}

nb::str text_of(descriptor const& desc) {
  nb::dict const fields = fields_of(desc);
  nb::list parts;
  for (auto const [name, value] : fields) {
    if (!value.is_none()) parts.append(nb::str("{}={!r}").format(name, value));
  }
  return nb::str("Descriptor({})").format(nb::str(", ").attr("join")(parts));
}

descriptor describe_named(std::string_view type, nb::handle extents, given_options const& given) {
  return checked_descriptor(dtype_from(type), extents, given);
}

void bind_options(nb::module_& module) {
  nb::class_<given_options> type{module, "Options"};
  def_init_with_options<>(type, [](given_options given) { return given; });
  for_each_option([&](char const* name, auto member) { type.def_ro(name, member); });
  type.def_static("of", &options_in)
      .def_prop_ro("is_empty", &is_empty)
      .def_prop_ro("has_bound", &given_options::has_bound)
      .def("as_dict", &as_dict)
      .def("replace",
           [](given_options const& self, nb::kwargs const& changes) {
             nb::dict fields = as_dict(self);
             fields.update(changes);
             return nb::type<given_options>()(**fields);
           })
      .def("describe", [](given_options const& self, std::string_view type_name,
                          nb::handle extents) { return describe_named(type_name, extents, self); })
      .def("require_same_as", &require_same_as);
}

}  // namespace

bool operator==(fill_list const& a, fill_list const& b) {
  return std::ranges::equal(a.values, b.values, [](double one, double other) {
    return one == other || (std::isnan(one) && std::isnan(other));
  });
}

options with_defaults(given_options const& given) {
  options opts{given.codec ? codec_from(*given.codec) : detail::default_codec(given.has_bound()),
               given.abs_error,
               given.rel_error,
               {},
               given.chunk_bytes.value_or(0)};
  opts.pointwise_error = given.pointwise_error;
  if (given.fill_value) detail::set_fill_values(opts, given.fill_value->values);
  return opts;
}

descriptor checked_descriptor(dtype type, nb::handle extents, given_options const& given) {
  options const opts = with_defaults(given);
  detail::check_options(opts, type);
  return {type, shape_from(extents), opts};
}

void bind_descriptors(nb::module_& module) {
  bind_options(module);
  module.attr("max_fill_values") = max_fill_values;
  nb::class_<descriptor> type{module, "Descriptor",
                              "All that the host needs to decode a frame. Picklable."};
  def_init_with_options<std::string_view, nb::handle>(type, &describe_named, "dtype"_a, "shape"_a);
  for_each_option([&](char const* name, auto member) {
    type.def_prop_ro(name, [member](descriptor const& self) { return options_in(self).*member; });
  });
  type.def_prop_ro("dtype", [](descriptor const& self) { return name_of(self.dtype); })
      .def_prop_ro("shape", [](descriptor const& self) { return to_tuple(self.shape); })
      .def_prop_ro("array_bytes", &array_bytes)
      .def_prop_ro("max_frame_bytes", &max_frame_bytes)
      .def(nb::self == nb::self)  // NOLINT(misc-redundant-expression)
      .def("__hash__", [](descriptor const& self) { return nb::hash(text_of(self)); })
      .def("__repr__", &text_of)
      .def("__reduce__", [](descriptor const& self) {
        return nb::make_tuple(nb::type<descriptor>(), nb::tuple{fields_of(self).values()});
      });
  type.attr("__module__") = "gapless";  // pickles then name nothing private

  module.def("read_header", [](nb::bytes const& head) {
    return read_header(std::as_bytes(std::span{head.c_str(), head.size()})).descriptor;
  });
}

}  // namespace gapless::python
