// The HDF5 filter, and its parameters.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "common.hpp"
#include "hdf5/filter.hpp"
#include "hdf5/parameters.hpp"
#include "options.hpp"

namespace gapless::python {

void bind_hdf5(nb::module_& module) {
  namespace hdf5 = detail::hdf5;
  module.attr("hdf5_filter_id") = hdf5::filter_id;
  module.attr("hdf5_filter_class") = reinterpret_cast<address>(hdf5::filter_class());
  module.def("hdf5_parameters", [](given_options const& given, bool is_bound_spent) {
    options opts = with_defaults(given);
    if (given.has_bound() && !given.codec) opts.codec = hdf5::rewritable_codec;
    return hdf5::words_of({{opts, is_bound_spent}});
  });
  module.def("hdf5_chunk_descriptor",
             [](std::vector<std::uint32_t> const& words) -> std::optional<descriptor> {
               auto const [settings, chunks] = hdf5::parse_parameters(words);
               if (!chunks) return std::nullopt;
               return descriptor{chunks->type, chunks->extents,
                                 hdf5::options_for(settings, *chunks)};
             });
}

}  // namespace gapless::python
