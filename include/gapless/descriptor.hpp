// What the host knows about a frame. Everything here is plain arithmetic and needs no GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "gapless/array.hpp"

namespace gapless {

/// A compression method. The numbers are those stored in a frame.
enum class codec : std::uint8_t {
  lossless = 1,  ///< Every bit comes back, for every dtype.
};

[[nodiscard]] std::string_view name_of(codec method);

/// How to compress.
struct options {
  gapless::codec codec = gapless::codec::lossless;

  friend bool operator==(options const&, options const&) = default;
};

/// All that the host needs to launch a decode. It is known before the frame is written, and the
/// frame's header repeats it.
struct descriptor {
  gapless::dtype dtype = gapless::dtype::uint8;
  gapless::shape shape{};
  gapless::options options{};

  friend bool operator==(descriptor const&, descriptor const&) = default;
};

/// The descriptor of the frame that compressing `input` gives.
[[nodiscard]] inline descriptor describe(array_view const& input, options const& how = {}) {
  return {input.dtype, input.shape, how};
}

/// The size of the array before compression.
[[nodiscard]] std::uint64_t array_bytes(descriptor const& what);

/// The largest frame that `compress` can write for such an array.
[[nodiscard]] std::uint64_t max_frame_bytes(descriptor const& what);

/// What a frame's header says.
struct frame_info {
  gapless::descriptor descriptor{};
  std::uint64_t frame_bytes = 0;
};

/// Reads the header at the start of `bytes`, in host memory. The first 256 bytes of a frame always
/// suffice. Throws if the header is damaged or from a newer format; the body is not looked at.
[[nodiscard]] frame_info read_header(std::span<std::byte const> bytes);

}  // namespace gapless
