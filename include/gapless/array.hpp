// Arrays as gapless sees them: a dtype, a shape and a pointer.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace gapless {

/// The type of an array's values, all little-endian. The numbers are those stored in a frame.
enum class dtype : std::uint8_t {
  boolean = 1,
  int8 = 2,
  uint8 = 3,
  int16 = 4,
  uint16 = 5,
  int32 = 6,
  uint32 = 7,
  int64 = 8,
  uint64 = 9,
  float16 = 10,
  bfloat16 = 11,
  float32 = 12,
  float64 = 13,
  complex32 = 14,
  complex64 = 15,
  complex128 = 16,
  float8_e4m3fn = 17,
  float8_e5m2 = 18,
  float8_e4m3fnuz = 19,
  float8_e5m2fnuz = 20,
  float8_e8m0fnu = 21,
  float8_e4m3 = 22,
  float8_e3m4 = 23,
  float8_e4m3b11fnuz = 24,
};

/// The size of one value in bytes. Throws for a number that names no dtype.
[[nodiscard]] std::size_t size_of(dtype type);

/// The name that NumPy, ml_dtypes and PyTorch use, such as "bfloat16" or "bool".
[[nodiscard]] std::string_view name_of(dtype type);

/// The inverse of `name_of`.
[[nodiscard]] std::optional<dtype> dtype_named(std::string_view name) noexcept;

/// The extents of an array, with the slowest-varying axis first. A shape with no extents is that of
/// a scalar.
class shape {
 public:
  static constexpr std::size_t max_rank = 16;

  /// The shape of a scalar.
  shape() noexcept = default;

  /// Throws if there are over `max_rank` extents, or if they multiply to 2^59 or more.
  explicit shape(std::span<std::uint64_t const> extents);
  shape(std::initializer_list<std::uint64_t> extents)
      : shape{std::span{extents.begin(), extents.size()}} {}

  /// The number of axes, the extent of one, and all the extents.
  [[nodiscard]] std::size_t rank() const noexcept { return rank_; }
  [[nodiscard]] std::uint64_t operator[](std::size_t axis) const noexcept { return extents_[axis]; }
  [[nodiscard]] std::span<std::uint64_t const> extents() const noexcept {
    return {extents_.data(), rank_};
  }

  /// The number of values.
  [[nodiscard]] std::uint64_t count() const noexcept;

  friend bool operator==(shape const&, shape const&) = default;

 private:
  std::array<std::uint64_t, max_rank> extents_{};
  std::size_t rank_ = 0;
};

/// Formats a shape as Python prints a tuple, such as "(3, 4)".
[[nodiscard]] std::string to_string(shape const& extents);

/// A non-owning view of an array that gapless reads. `data` points at the first value, and must be
/// aligned for the dtype unless the codec is `lossless`.
struct array_view {
  void const* data = nullptr;
  gapless::dtype dtype = gapless::dtype::uint8;
  gapless::shape shape{};

  /// The step along each axis, counted in values. An empty span means a dense array in C order. The
  /// bounded codecs work on any layout in place, while `lossless` makes a dense copy in scratch.
  std::span<std::int64_t const> strides{};
};

/// A non-owning view of an array that gapless writes. Its members mean the same as those of
/// `array_view`. The strides must not make two values overlap.
struct mutable_array_view {
  void* data = nullptr;
  gapless::dtype dtype = gapless::dtype::uint8;
  gapless::shape shape{};
  std::span<std::int64_t const> strides{};

  /// A view for writing also serves for reading.
  operator array_view() const noexcept { return {data, dtype, shape, strides}; }
};

/// The indices start, start + step, ... below stop, along one axis.
struct slice {
  std::uint64_t start = 0;
  std::uint64_t stop = 0;
  std::uint64_t step = 1;
};

/// A part of an array: a slice for each leading axis. Axes with no slice are taken whole.
using region = std::span<slice const>;

/// The shape of `part` of an array. Throws if a slice leaves the array or has a step of 0.
[[nodiscard]] shape shape_of(region part, shape const& whole);

/// The shape of a `wavelet` preview, in which each extent is divided by 2^level and rounded up.
[[nodiscard]] shape shape_at_level(shape const& whole, unsigned level);

}  // namespace gapless
