// What the parts of gapless._core share. The module speaks in plain values (addresses, ordinals,
// stream handles); the package's adapters turn each array library's objects into those.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>
#include <exception>
#include <memory>
#include <string_view>
#include <tuple>
#include <vector>

#include "gapless/gapless.hpp"

namespace gapless::python {

namespace nb = nanobind;

/// Releases the GIL for a scope. Unlike nanobind's guard, it is safe in a daemon thread while the
/// interpreter shuts down.
class released_gil {
 public:
  released_gil() noexcept : thread_{PyEval_SaveThread()} {}
  released_gil(released_gil const&) = delete;
  released_gil& operator=(released_gil const&) = delete;
  ~released_gil();

 private:
  PyThreadState* thread_;
};

/// Holds the GIL for a scope, and is as safe at shutdown. Any thread may use it, whether or not it
/// has the GIL already.
class acquired_gil {
 public:
  acquired_gil() noexcept;
  acquired_gil(acquired_gil const&) = delete;
  acquired_gil& operator=(acquired_gil const&) = delete;
  ~acquired_gil() { PyGILState_Release(before_); }

 private:
  PyGILState_STATE before_{};
};

/// Puts this thread to sleep until the process has gone.
[[noreturn]] void sleep_until_exit() noexcept;

/// Runs Python code from a thread that may lack the GIL. Such code can drop the GIL, and at
/// shutdown Python then unwinds the thread rather than give it back. Releasing it again would
/// abort.
template <class Body>
auto with_gil(Body const& body) {
  acquired_gil const acquired;
  try {
    return body();
  } catch (std::exception const&) {
    throw;
  } catch (...) {
    sleep_until_exit();
  }
}

using without_gil = nb::call_guard<released_gil>;

using address = std::uintptr_t;

/// A negative ordinal is the CPU.
inline device device_at(int ordinal) { return ordinal < 0 ? device::cpu() : device::cuda(ordinal); }

template <class T>
T* pointer_at(address value) {
  return reinterpret_cast<T*>(value);  // NOLINT(performance-no-int-to-ptr)
}

inline stream_ref stream_at(address handle) { return pointer_at<CUstream_st>(handle); }
inline address handle_of(stream_ref stream) { return reinterpret_cast<address>(stream.get()); }

/// An address and a size.
using extent = std::tuple<address, std::size_t>;

inline memory_span span_of(extent const& given) {
  return {pointer_at<void>(std::get<0>(given)), std::get<1>(given)};
}

/// The first use of a GPU may wait, so call this without the GIL.
context context_on(int ordinal, context_options const& setup = {});

dtype dtype_from(std::string_view name);
shape shape_from(nb::handle extents);
nb::tuple to_tuple(shape const& extents);

/// A reference that any thread may drop, with or without the GIL. Null for None.
std::shared_ptr<void> reference_to(nb::handle object);

/// Keeps `object` alive until the stream has passed this point. It does nothing during a graph
/// capture, since the graph's owner must keep those arrays alive.
void keep_alive(int ordinal, address stream, std::shared_ptr<void> object);

/// The number by which a program that JAX has compiled names this store.
std::size_t lend_to_xla(std::shared_ptr<store> const& open, device where);

void bind_codecs(nb::module_& module);
void bind_descriptors(nb::module_& module);
void bind_views(nb::module_& module);
void bind_frames(nb::module_& module);
void bind_memory(nb::module_& module);
void bind_copies(nb::module_& module);
void bind_tracing(nb::module_& module);
void bind_store(nb::module_& module);
void bind_peers(nb::module_& module);
void bind_files(nb::module_& module);
void bind_hdf5(nb::module_& module);
void bind_xla(nb::module_& module);

}  // namespace gapless::python
