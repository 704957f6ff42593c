// From the C interface's arguments to the C++ one's, and from exceptions to codes.
#pragma once

#include <algorithm>
#include <cstring>
#include <exception>
#include <new>

#include "core/fail.hpp"
#include "gapless/gapless.h"
#include "gapless/store.hpp"

namespace gapless::detail::c {

inline constexpr uint32_t bound_flags =
    GAPLESS_ABS_ERROR | GAPLESS_REL_ERROR | GAPLESS_POINTWISE_ERROR;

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

/// The bytes of a struct that may grow, as its caller's release has it. `first_bytes` is its size
/// in the first release.
template <class T>
auto sized(T* pointer, std::size_t first_bytes, char const* role) {
  constexpr std::size_t beyond_any_release = 4096;
  std::uint64_t const size = given(pointer, role)->size;
  if (size < first_bytes || size > beyond_any_release)
    fail(errc::invalid_argument, role, " has size ", size, "; set it to its sizeof");
  using byte = std::conditional_t<std::is_const_v<T>, unsigned char const, unsigned char>;
  return std::span{reinterpret_cast<byte*>(pointer), size};
}

/// Fields that an earlier caller lacks are 0. Those that only a later caller has must be 0.
template <class T>
T read_sized(T const* pointer, std::size_t first_bytes, char const* role) {
  auto const bytes = sized(pointer, first_bytes, role);
  std::size_t const known = std::min(bytes.size(), sizeof(T));
  if (std::ranges::any_of(bytes.subspan(known), [](unsigned char byte) { return byte != 0; }))
    fail(errc::invalid_argument, role, " sets a field that this release lacks; upgrade gapless");
  T whole{};
  std::memcpy(&whole, bytes.data(), known);
  return whole;
}

/// Writes the fields that the caller has, and 0 into those that only it has. Its `size` stays.
template <class T>
void write_sized(T* pointer, std::size_t first_bytes, T whole, char const* role) {
  auto const bytes = sized(pointer, first_bytes, role);
  whole.size = bytes.size();
  std::ranges::fill(bytes, 0);
  std::memcpy(bytes.data(), &whole, std::min(bytes.size(), sizeof whole));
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

[[nodiscard]] std::vector<double> fill_values_in(gapless_options const& given);
void add_fill_value(gapless_options& given, double value);
[[nodiscard]] store_codec codec_from(gapless_options const& given);
[[nodiscard]] options options_from(gapless_options const* pointer);
[[nodiscard]] mutable_array_view view_from(gapless_array const* pointer);

/// What a blocking call does first, since its caller's work is on no known stream.
void await_device(device where);

}  // namespace gapless::detail::c
