// How gapless reports failure.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace gapless {

/// The cause of a failure. Each number is fixed for good.
enum class errc : std::uint8_t {
  ok = 0,
  invalid_argument = 1,     ///< The call itself is wrong.
  buffer_too_small = 2,     ///< A caller's buffer cannot hold the result.
  not_gapless_data = 3,     ///< The bytes do not start like a frame or a file.
  unsupported_format = 4,   ///< A version, codec, dtype or tile mode that this release lacks.
  truncated = 5,            ///< A frame or file ends early.
  corrupt = 6,              ///< A header, table or tile contradicts itself.
  checksum_mismatch = 7,    ///< The bytes differ from those that were written.
  descriptor_mismatch = 8,  ///< The frame does not hold the array that the descriptor describes.
  no_gpu = 9,               ///< No such GPU, no driver, or a build without CUDA.
  cuda = 10,                ///< A CUDA call failed.
  out_of_memory = 11,       ///< Host or device memory ran out.
  io = 12,                  ///< A file could not be read or written.
  over_budget = 13,         ///< A stated budget is spent.
  fallback = 14,            ///< Under `strict`, a call would have taken a slower route.
  missing_key = 15,         ///< A store has no such key.
  missing_library = 16,     ///< An optional library that the call needs is not installed.
  reference_mismatch = 17,  ///< The frame was compressed against another reference.
};

/// The enumerator's own spelling, such as "checksum_mismatch".
[[nodiscard]] std::string_view name_of(errc code) noexcept;

/// What every gapless call throws. `what()` gives the fact and, where there is one, the remedy.
class error : public std::runtime_error {
 public:
  error(errc code, std::string const& message) : std::runtime_error{message}, code_{code} {}

  [[nodiscard]] errc code() const noexcept { return code_; }

 private:
  errc code_;
};

}  // namespace gapless
