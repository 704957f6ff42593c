// The module itself: errors, descriptors, and facts about the machine.

#include <nanobind/operators.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <new>

#include "api/backend.hpp"
#include "common.hpp"
#include "core/driver.hpp"
#include "core/fail.hpp"
#include "core/system.hpp"

namespace gapless::python {
namespace {

using namespace nb::literals;
using detail::fail;

std::array<std::atomic<bool>, 256> gpu_is_in_use{};

void translate(std::exception_ptr const& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (error const& problem) {
    nb::object const type = nb::module_::import_("gapless._error").attr("Error");
    nb::object const message = nb::steal(PyUnicode_DecodeFSDefault(problem.what()));
    PyErr_SetObject(type.ptr(), type(message, name_of(problem.code())).ptr());
  }
}

dtype dtype_from(std::string_view name) {
  auto const type = dtype_named(name);
  if (!type) {
    fail(errc::invalid_argument, "gapless cannot compress dtype ", name,
         "; view the array as integers or bytes");
  }
  return *type;
}

descriptor make_descriptor(std::string_view type, nb::handle extents, std::string_view method) {
  if (method != name_of(codec::lossless)) {
    fail(errc::invalid_argument, "there is no codec '", method, "'; the codecs are: lossless");
  }
  return {dtype_from(type), shape_from(extents), {codec::lossless}};
}

nb::tuple fields_of(descriptor const& what) {
  return nb::make_tuple(name_of(what.dtype), to_tuple(what.shape), name_of(what.options.codec));
}

void bind_descriptor(nb::module_& module) {
  nb::class_<descriptor> type{module, "Descriptor",
                              "All that the host needs to decode a frame. Picklable."};
  type.def(
          "__init__",
          [](descriptor* self, std::string_view name, nb::handle extents, std::string_view method) {
            new (self) descriptor{make_descriptor(name, extents, method)};
          },
          "dtype"_a, "shape"_a, "codec"_a = "lossless")
      .def_prop_ro("dtype", [](descriptor const& self) { return name_of(self.dtype); })
      .def_prop_ro("shape", [](descriptor const& self) { return to_tuple(self.shape); })
      .def_prop_ro("codec", [](descriptor const& self) { return name_of(self.options.codec); })
      .def_prop_ro("array_bytes", &array_bytes)
      .def_prop_ro("max_frame_bytes", &max_frame_bytes)
      .def(nb::self == nb::self)  // NOLINT(misc-redundant-expression)
      .def("__hash__", [](descriptor const& self) { return nb::hash(fields_of(self)); })
      .def("__repr__",
           [](descriptor const& self) {
             return nb::str("Descriptor(dtype={!r}, shape={!r}, codec={!r})")
                 .attr("format")(*fields_of(self));
           })
      .def("__reduce__", [](descriptor const& self) {
        return nb::make_tuple(nb::type<descriptor>(), fields_of(self));
      });
  type.attr("__module__") = "gapless";  // pickles then name nothing private

  module.def("dtype_number",
             [](std::string_view name) { return static_cast<int>(dtype_from(name)); });
}

void bind_machine(nb::module_& module) {
  module.def("gpu_count", &gpu_count, nb::call_guard<nb::gil_scoped_release>());
  module.def(
      "require_device", [](int ordinal) { context_on(ordinal); },
      nb::call_guard<nb::gil_scoped_release>());
  module.def("usable_cores", &detail::usable_cores);
  module.def("gpus_in_use", [] {
    std::vector<std::size_t> ordinals;
    for (std::size_t i = 0; i < gpu_is_in_use.size(); ++i) {
      if (gpu_is_in_use[i]) ordinals.push_back(i);
    }
    return ordinals;
  });
  module.def("driver_facts", [] {
    auto const& facts = detail::driver();
    nb::list gpus;
    for (auto const& gpu : facts.gpus) {
      gpus.append(nb::make_tuple(gpu.name, gpu.compute_capability, gpu.memory_bytes));
    }
    return nb::make_tuple(facts.runtime_version, facts.driver_version, gpus, facts.why_no_gpu);
  });
}

}  // namespace

context context_on(int ordinal) {
  context made{device_at(ordinal)};
  if (ordinal >= 0) gpu_is_in_use.at(ordinal).store(true, std::memory_order_relaxed);
  return made;
}

shape shape_from(nb::handle extents) {
  std::vector<std::uint64_t> values;
  if (!nb::try_cast(extents, values)) {
    fail(errc::invalid_argument, "a shape is a sequence of whole numbers from 0 up, not ",
         nb::repr(extents).c_str());
  }
  return shape{values};
}

nb::tuple to_tuple(shape const& extents) {
  nb::list values;
  for (std::uint64_t const extent : extents.extents()) values.append(extent);
  return nb::tuple{values};
}

std::shared_ptr<void> reference_to(nb::handle object) {
  if (object.is_none()) return nullptr;
  return {object.inc_ref().ptr(), [](PyObject* held) {
            if (!nb::is_alive()) return;
            nb::gil_scoped_acquire const with_gil;
            Py_DECREF(held);
          }};
}

void hold(int ordinal, address stream, std::shared_ptr<void> thing) {
  if (thing == nullptr) return;
  detail::timeline* const progress = detail::backend::of(device_at(ordinal)).progress();
  if (progress == nullptr || progress->is_capturing(stream_at(stream))) return;
  progress->hold(stream_at(stream), std::move(thing));
}

}  // namespace gapless::python

NB_MODULE(_core, module) {
  using namespace gapless::python;
  nb::set_leak_warnings(false);  // work in flight at exit keeps its arrays
  nb::register_exception_translator(translate);
  module.attr("version") = GAPLESS_VERSION;
  bind_descriptor(module);
  bind_machine(module);
  bind_frames(module);
  bind_memory(module);
  bind_files(module);
}
