// From the C interface's arguments to the C++ one's, and from exceptions to codes.
#pragma once

#include <exception>
#include <new>

#include "core/fail.hpp"
#include "gapless/gapless.h"
#include "gapless/store.hpp"

namespace gapless::detail::c {

/// Keeps the message for `gapless_last_error`, and returns the code.
int failed(int code, char const* message) noexcept;

template <class Body>
int guarded(Body const& body) noexcept {
  try {
    body();
    return GAPLESS_OK;
  } catch (error const& problem) {
    return failed(static_cast<int>(problem.code()), problem.what());
  } catch (std::bad_alloc const&) {
    return failed(GAPLESS_OUT_OF_MEMORY, "the host is out of memory");
  } catch (std::exception const& problem) {
    return failed(GAPLESS_INTERNAL, problem.what());
  }
}

template <class T>
T* given(T* pointer, char const* role) {
  if (pointer == nullptr) fail(errc::invalid_argument, role, " is a null pointer");
  return pointer;
}

/// A caller built against a later release has fields that this one does not know.
template <class T>
T& sized(T* pointer, char const* role) {
  if (given(pointer, role)->size != sizeof(T)) {
    fail(errc::invalid_argument, role, " has size ", pointer->size,
         "; set it to its sizeof, which in this release is ", sizeof(T));
  }
  return *pointer;
}

template <class Enum>
Enum numbered(std::int64_t number, char const* role) {
  if (number < 0 || number > 255)
    fail(errc::invalid_argument, "there is no ", role, " number ", number);
  return static_cast<Enum>(number);
}

[[nodiscard]] inline device device_from(std::int32_t number) {
  return number == GAPLESS_CPU ? device::cpu() : device::cuda(number);
}

[[nodiscard]] store_codec codec_from(gapless_options const& given);
[[nodiscard]] mutable_array_view view_from(gapless_array const* pointer);

/// What a blocking call does first, since its caller's work is on no known stream.
void await_device(device where);

}  // namespace gapless::detail::c
