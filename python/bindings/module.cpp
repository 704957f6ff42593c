// The module itself: errors, conversions, and facts about the machine.

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "api/backend.hpp"
#include "common.hpp"
#include "core/driver.hpp"
#include "core/fail.hpp"
#include "core/system.hpp"
#include "core/thread_pool.hpp"
#include "core/version.hpp"
#include "library_allocator.hpp"

namespace gapless::python {
namespace {

std::array<std::atomic<bool>, 256> gpu_is_in_use{};

/// Before 3.14, Python unwinds a thread that asks for the GIL once the interpreter is ending, and
/// that would abort in a destructor. The thread sleeps instead, until the process has gone.
template <class Enter>
void enter_python(Enter const& enter) noexcept {
  try {
    enter();
  } catch (...) {
    sleep_until_exit();
  }
}

void translate(std::exception_ptr const& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (error const& problem) {
    nb::object const type =
        nb::module_::import_("gapless._error")
            .attr(problem.code() == errc::missing_key ? "MissingKeyError" : "Error");
    nb::object const message = nb::steal(PyUnicode_DecodeFSDefault(problem.what()));
    PyErr_SetObject(type.ptr(), type(message, name_of(problem.code())).ptr());
  }
}

/// The usual case, which needs no allocation. Unlike nanobind's conversion it is also quick for a
/// subclass of tuple, such as `torch.Size`.
std::optional<shape> shape_from_tuple(nb::handle extents) {
  if (!nb::isinstance<nb::tuple>(extents)) return std::nullopt;
  std::array<std::uint64_t, shape::max_rank> values{};
  std::size_t rank = 0;
  for (nb::handle const extent : nb::borrow<nb::tuple>(extents)) {
    if (rank == values.size() || !nb::try_cast(extent, values[rank])) return std::nullopt;
    ++rank;
  }
  return shape{std::span<std::uint64_t const>{values.data(), rank}};
}

void bind_machine(nb::module_& module) {
  module.def("gpu_count", &gpu_count, without_gil{});
  module.def("require_device", [](int ordinal) { context_on(ordinal); }, without_gil{});
  module.def("current_gpu", &detail::current_gpu, without_gil{});
  module.def("set_threads", &set_threads);
  module.def("cpu_threads",
             [] { return std::min(detail::usable_cores(), detail::thread_limit()); });
  module.def("gpus_in_use", [] {
    std::vector<std::size_t> ordinals;
    for (std::size_t i = 0; i < gpu_is_in_use.size(); ++i) {
      if (gpu_is_in_use[i]) ordinals.push_back(i);
    }
    return ordinals;
  });
  nb::class_<detail::gpu_facts>(module, "GpuFacts")
      .def_ro("name", &detail::gpu_facts::name)
      .def_ro("compute_capability", &detail::gpu_facts::compute_capability)
      .def_ro("memory_bytes", &detail::gpu_facts::memory_bytes);
  nb::class_<detail::driver_facts>(module, "DriverFacts")
      .def_ro("runtime_version", &detail::driver_facts::runtime_version)
      .def_ro("driver_version", &detail::driver_facts::driver_version)
      .def_ro("gpus", &detail::driver_facts::gpus, nb::rv_policy::copy)
      .def_ro("why_no_gpu", &detail::driver_facts::why_no_gpu);
  module.def("driver_facts", &detail::driver, nb::rv_policy::copy);
}

}  // namespace

void sleep_until_exit() noexcept {
  while (true) std::this_thread::sleep_for(std::chrono::hours{1});
}

released_gil::~released_gil() {
  enter_python([&] { PyEval_RestoreThread(thread_); });
}

acquired_gil::acquired_gil() noexcept {
  enter_python([&] { before_ = PyGILState_Ensure(); });
}

context context_on(int ordinal, context_options const& setup) {
  context made{device_at(ordinal), setup};
  if (ordinal >= 0) gpu_is_in_use.at(ordinal).store(true, std::memory_order_relaxed);
  return made;
}

dtype dtype_from(std::string_view name) {
  auto const type = dtype_named(name);
  if (!type) {
    detail::fail(errc::invalid_argument, "gapless cannot compress dtype ", name,
                 "; view the array as integers or bytes");
  }
  return *type;
}

shape shape_from(nb::handle extents) {
  if (std::optional<shape> const quick = shape_from_tuple(extents)) return *quick;
  std::vector<std::uint64_t> values;
  if (!nb::try_cast(extents, values)) {
    detail::fail(errc::invalid_argument, "a shape is a sequence of whole numbers from 0 up, not ",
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
            enter_python([&] {
              PyGILState_STATE const before = PyGILState_Ensure();
              Py_DECREF(held);
              PyGILState_Release(before);
            });
          }};
}

void keep_alive(int ordinal, address stream, std::shared_ptr<void> object) {
  if (object == nullptr) return;
  detail::stream_tracker* const tracker = detail::backend::of(device_at(ordinal)).tracker();
  if (tracker == nullptr || tracker->is_capturing(stream_at(stream))) return;
  tracker->keep_alive(stream_at(stream), std::move(object));
}

}  // namespace gapless::python

NB_MODULE(_core, module) {
  using namespace gapless::python;
  nb::set_leak_warnings(false);  // work in flight at exit keeps its arrays
  nb::register_exception_translator(translate);
  module.attr("version") = gapless::detail::version_text();
  register_library_caches();
  bind_descriptors(module);
  bind_views(module);
  bind_codecs(module);
  bind_machine(module);
  bind_frames(module);
  bind_memory(module);
  bind_copies(module);
  bind_tracing(module);
  bind_store(module);
  bind_peers(module);
  bind_files(module);
  bind_hdf5(module);
  bind_xla(module);
}
