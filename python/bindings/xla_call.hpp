// One call from XLA through its foreign function interface (FFI).
//
// Building gapless needs no JAX, so xla_call.cpp describes the few parts of that binary interface
// which it reads.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "gapless/device.hpp"

namespace gapless::python::xla {

/// `XLA_FFI_CallFrame`.
struct call_frame;

/// An operand or a result. It is dense, in C order, and on the call's device.
struct operand {
  std::byte* data;
  std::span<std::int64_t const> extents;
};

class call {
 public:
  call(call_frame const& frame, bool is_on_gpu) : frame_{frame}, is_on_gpu_{is_on_gpu} {}

  /// XLA makes a GPU current before it calls.
  [[nodiscard]] gapless::device device() const;
  [[nodiscard]] stream_ref stream() const;

  [[nodiscard]] operand input(std::size_t index) const;
  [[nodiscard]] operand output(std::size_t index) const;

  // The attributes, which were fixed when the call was traced.
  [[nodiscard]] std::optional<std::int64_t> number(std::string_view name) const;
  [[nodiscard]] std::optional<std::string_view> text(std::string_view name) const;
  [[nodiscard]] std::span<std::uint64_t const> words(std::string_view name) const;

 private:
  [[nodiscard]] void const* attribute(std::string_view name) const;

  call_frame const& frame_;
  bool is_on_gpu_;
};

using body = void(call const&);

/// Answers XLA's question about the handler's version, or else runs `work`. Returns null, or the
/// `XLA_FFI_Error` for what `work` threw.
[[nodiscard]] void* handle(call_frame& frame, body& work, bool is_on_gpu) noexcept;

/// An `XLA_FFI_Handler`.
template <body& Work, bool IsOnGpu>
void* handler(call_frame* frame) noexcept {
  return handle(*frame, Work, IsOnGpu);
}

}  // namespace gapless::python::xla
