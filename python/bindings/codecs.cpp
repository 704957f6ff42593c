// What the registry says of each codec, and the slabs that an array is cut into for one.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <new>

#include "codec/registry.hpp"
#include "core/fail.hpp"
#include "core/library_paths.hpp"
#include "io/slabs.hpp"
#include "options.hpp"
#include "views.hpp"

namespace gapless::python {

namespace {

using detail::codec_entry;

/// The start and the extents of each slab.
std::vector<std::pair<std::vector<std::uint64_t>, nb::tuple>> list_slabs(
    descriptor const& desc, std::uint64_t usual_bytes) {
  detail::slab_grid const grid = detail::contiguous_slabs(desc, usual_bytes);
  std::vector<std::pair<std::vector<std::uint64_t>, nb::tuple>> slabs;
  for (std::uint64_t i = 0; i < grid.count(); ++i) {
    detail::slab const slab = grid.at(i);
    slabs.emplace_back(std::vector(slab.start.data(), slab.start.data() + desc.shape.rank()),
                       to_tuple(slab.extents));
  }
  return slabs;
}

}  // namespace

codec codec_from(std::string_view name) {
  auto const named = codec_named(name);
  if (!named) {
    detail::fail(errc::invalid_argument, "there is no codec '", name, "'; choose ",
                 detail::codec_names([](codec_entry const&) { return true; }));
  }
  return *named;
}

void bind_codecs(nb::module_& module) {
  nb::class_<codec_entry>(module, "Codec")
      .def_ro("name", &codec_entry::name)
      .def_prop_ro("number", [](codec_entry const& self) { return static_cast<int>(self.id); })
      .def_prop_ro("takes_bound", [](codec_entry const& self) { return self.options.takes_bound; })
      .def_prop_ro("needs_bound",
                   [](codec_entry const& self) {
                     return self.options.takes_bound && self.without_bound == nullptr;
                   })
      .def_prop_ro("takes_reference",
                   [](codec_entry const& self) { return self.can.takes_reference; })
      .def_prop_ro("has_tiling", [](codec_entry const& self) { return self.tiling_of != nullptr; })
      .def_prop_ro("can_gather",
                   [](codec_entry const& self) { return self.cpu->gather != nullptr; })
      .def_prop_ro("can_multiply",
                   [](codec_entry const& self) { return self.cpu->multiply != nullptr; })
      .def_prop_ro("has_previews", [](codec_entry const& self) { return self.can.has_previews; });
  module.def(
      "codecs",
      [] { return std::vector(detail::all_codecs().begin(), detail::all_codecs().end()); },
      nb::rv_policy::reference);
  module.def(
      "default_codec", [](bool has_bound) { return name_of(detail::default_codec(has_bound)); },
      nb::arg("has_bound"));
  module.def("suggest_library", &detail::suggest_library);

  module.def("tile_edges",
             [](descriptor const& desc) { return to_tuple(detail::tiling_of(desc).edges); });
  module.def("contiguous_slabs", &list_slabs);
  nb::class_<detail::slab_range>(module, "SlabRange")
      .def("__init__",
           [](detail::slab_range* self, given_options const& given) {
             new (self) detail::slab_range{with_defaults(given)};
           })
      .def("include",
           [](detail::slab_range& self, nb::handle view) {
             view_reader view_from;
             array_view const slab = view_from(view);
             released_gil const released;
             self.include(slab);
           })
      .def("bound", &detail::slab_range::bound);
}

}  // namespace gapless::python
