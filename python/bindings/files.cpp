// The file container, and whole-or-nothing output for the command line.

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>

#include "common.hpp"
#include "core/system.hpp"

namespace gapless::python {
namespace {

using path = std::filesystem::path;
using host_bytes = nb::ndarray<std::uint8_t const, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

/// Python cannot count on a destructor to remove an unfinished file, so this can be closed.
struct closable_writer {
  std::unique_ptr<file_writer> open;

  [[nodiscard]] file_writer& get() const {
    if (!open) throw error{errc::invalid_argument, "the file is already closed"};
    return *open;
  }
};

}  // namespace

void bind_files(nb::module_& module) {
  nb::class_<closable_writer>(module, "FileWriter")
      .def(
          "__init__",
          [](closable_writer* self, path const& file, nb::bytes const& preamble, bool is_fortran,
             bool is_big_endian, bool holds_records) {
            auto const bytes = std::as_bytes(std::span{preamble.c_str(), preamble.size()});
            new (self) closable_writer{std::make_unique<file_writer>(
                file, holds_records ? file_kind::records : file_kind::file, bytes,
                file_order{is_fortran, is_big_endian})};
          },
          nb::arg("path"), nb::arg("preamble"), nb::arg("is_fortran"), nb::arg("is_big_endian"),
          nb::arg("holds_records") = false)
      .def(
          "append",
          [](closable_writer& self, compressed_array const& frame) { self.get().append(frame); },
          without_gil{})
      .def(
          "append_side",
          [](closable_writer& self, compressed_array const& frame) {
            self.get().append_side(frame);
          },
          without_gil{})
      .def(
          "commit", [](closable_writer& self, descriptor const& desc) { self.get().commit(desc); },
          without_gil{})
      .def("close", [](closable_writer& self) { self.open.reset(); });

  nb::class_<file_reader>(module, "FileReader")
      .def(nb::init<path const&, array_limit>(), nb::arg("path"),
           nb::arg("max_array_bytes") = nb::none())
      .def_prop_ro("holds_a_file",
                   [](file_reader const& self) { return self.kind() == file_kind::file; })
      .def_prop_ro("holds_records",
                   [](file_reader const& self) { return self.kind() == file_kind::records; })
      .def_prop_ro("is_fortran", [](file_reader const& self) { return self.order().is_fortran; })
      .def_prop_ro("is_big_endian",
                   [](file_reader const& self) { return self.order().is_big_endian; })
      .def_prop_ro("preamble",
                   [](file_reader const& self) {
                     return nb::bytes{self.preamble().data(), self.preamble().size()};
                   })
      .def_prop_ro("descriptor", &file_reader::descriptor, nb::rv_policy::copy)
      .def_prop_ro("frame_count", &file_reader::frame_count)
      .def("array_offset", &file_reader::array_offset)
      .def("read_frame", &file_reader::read_frame, without_gil{});

  nb::class_<detail::output_file>(module, "OutputFile")
      .def(nb::init<path const&>())
      .def("write",
           [](detail::output_file& self, host_bytes const& bytes) {
             released_gil const released;
             self.write(std::as_bytes(std::span{bytes.data(), bytes.size()}));
           })
      .def("rewind", &detail::output_file::rewind)
      .def(
          "commit", [](detail::output_file& self) { self.commit(); }, without_gil{})
      .def("close", &detail::output_file::discard);

  module.def("save", &save, without_gil{});
  module.def(
      "load",
      [](path const& file, array_limit max_array_bytes) {
        return load(context{device::cpu()}, file, {}, max_array_bytes);
      },
      nb::arg("path"), nb::arg("max_array_bytes").none(), without_gil{});
}

}  // namespace gapless::python
