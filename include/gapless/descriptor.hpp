// What the host knows about a frame. Everything here is plain arithmetic and needs no GPU.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "gapless/array.hpp"

namespace gapless {

/// A compression method. The numbers are those stored in a frame.
enum class codec : std::uint8_t {
  lossless = 1,  ///< Every bit comes back, for every dtype.
  lorenzo = 2,   ///< Values within a bound, at the highest speed. With none, every bit of a field.
  cosine = 3,    ///< Values within a bound, in far fewer bytes if the field is smooth.
  wavelet = 4,   ///< Values within a bound: the smallest for large smooth fields, with previews.
  zstd = 5,      ///< Every bit comes back. Each chunk is a standard Zstd frame.
  lz4 = 6,       ///< Every bit comes back. Each chunk is a standard LZ4 block.
  matrix = 7,    ///< Every bit of a bfloat16 matrix, in a form that `linear` multiplies directly.
  matrix_small = 8,  ///< The same, smaller and a little slower.
  difference = 9,    ///< Every bit, as the changes from a reference that each call is given.
};

/// The enumerator's own spelling, such as "cosine".
[[nodiscard]] std::string_view name_of(codec method);

/// The inverse of `name_of`.
[[nodiscard]] std::optional<codec> codec_named(std::string_view name) noexcept;

/// How many fill values an array can have.
inline constexpr std::size_t max_fill_values = 4;

/// The choice of a codec and its settings. A bounded codec needs exactly one of `abs_error`,
/// `rel_error` and `pointwise_error`, except that `lorenzo` with none keeps every bit. The other
/// codecs accept none.
///
/// Under a bound, every finite value comes back within it, with the error taken in exact
/// arithmetic. NaN, infinities and the fill values come back bit for bit, and no other value turns
/// into one of them or leaves the range of the others.
struct options {
  gapless::codec codec = gapless::codec::lossless;

  /// The largest error that any value may have. The values may be floats, integers or complex
  /// numbers, whose error is the modulus of the difference. A bound of 0 keeps every bit.
  std::optional<double> abs_error{};

  /// The bound as a fraction of the range of the finite values. The fill values are left out of
  /// that range.
  std::optional<double> rel_error{};

  /// A value that marks missing data. It is rounded to the dtype.
  std::optional<double> fill_value{};

  /// The size of a chunk under `zstd` and `lz4`. It is a multiple of 16 from 256 bytes to 16 MiB,
  /// or 0 for the default of 64 KiB.
  std::uint64_t chunk_bytes = 0;

  /// Further values that are treated as `fill_value` is.
  std::array<std::optional<double>, max_fill_values - 1> more_fill_values{};

  /// The bound as a fraction, under 1, of each value's own magnitude. Zeros and signs come back
  /// exactly. The values are floats, or complex numbers whose two parts each keep the bound.
  std::optional<double> pointwise_error{};

  friend bool operator==(options const& a, options const& b) noexcept;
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
[[nodiscard]] inline descriptor describe(array_view const& input, options const& opts = {}) {
  return {input.dtype, input.shape, opts};
}

/// The size of the array before compression.
[[nodiscard]] std::uint64_t array_bytes(descriptor const& desc);

/// The size of the largest frame that `compress` can write for such an array. Throws if the options
/// are not valid.
[[nodiscard]] std::uint64_t max_frame_bytes(descriptor const& desc);

/// What a frame's header says.
struct frame_info {
  gapless::descriptor descriptor{};
  std::uint64_t frame_bytes = 0;
};

/// The size in bytes of the largest array that data from outside may claim to hold. A larger array
/// is refused with `errc::over_budget` before anything is allocated for it. With no value, an array
/// is refused if it is both larger than 4 GiB and more than 1024 times the size of its data.
using array_limit = std::optional<std::uint64_t>;

/// Reads the header at the start of `bytes`, which are in host memory. The first 256 bytes of a
/// frame are always enough. The rest of the frame is not checked.
///
/// Other bytes throw `errc::not_gapless_data`, and a newer format `errc::unsupported_format`. A
/// damaged header throws `errc::truncated`, `errc::corrupt` or `errc::checksum_mismatch`, and an
/// array over the limit `errc::over_budget`.
[[nodiscard]] frame_info read_header(std::span<std::byte const> bytes,
                                     array_limit max_array_bytes = {});

}  // namespace gapless
