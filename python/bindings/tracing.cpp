// The trace and strict.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "common.hpp"

namespace gapless::python {
namespace {

/// Python cannot count on a destructor to run on time, or on the same thread.
struct closable_strict {
  std::optional<strict> open{std::in_place};
};

nb::list events_of(trace const& seen) {
  nb::list events;
  for (trace_event const& e : seen.events()) {
    events.append(nb::make_tuple(e.operation, e.route, e.bytes, e.items, e.start, e.duration,
                                 e.waited, e.waited_for, e.fallback, e.thread,
                                 reinterpret_cast<address>(e.stream.get())));
  }
  return events;
}

}  // namespace

void bind_tracing(nb::module_& module) {
  nb::class_<trace>(module, "Trace")
      .def(nb::init<>())
      .def("stop", &trace::stop)
      .def("events", &events_of)
      .def("summary", &trace::summary, without_gil{})
      .def("save", &trace::save, without_gil{});
  nb::class_<closable_strict>(module, "Strict")
      .def(nb::init<>())
      .def("close", [](closable_strict& self) { self.open.reset(); });
}

}  // namespace gapless::python
