#include "gapless/array.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/fail.hpp"

namespace gapless {
namespace {

using detail::fail;

struct dtype_facts {
  std::string_view name;
  std::size_t bytes;
};

/// In the order of the enumerators, which start at 1.
constexpr auto known_dtypes = std::to_array<dtype_facts>({
    {"bool", 1},           {"int8", 1},        {"uint8", 1},           {"int16", 2},
    {"uint16", 2},         {"int32", 4},       {"uint32", 4},          {"int64", 8},
    {"uint64", 8},         {"float16", 2},     {"bfloat16", 2},        {"float32", 4},
    {"float64", 8},        {"complex32", 4},   {"complex64", 8},       {"complex128", 16},
    {"float8_e4m3fn", 1},  {"float8_e5m2", 1}, {"float8_e4m3fnuz", 1}, {"float8_e5m2fnuz", 1},
    {"float8_e8m0fnu", 1}, {"float8_e4m3", 1}, {"float8_e3m4", 1},     {"float8_e4m3b11fnuz", 1},
});

dtype_facts const& facts_of(dtype type) {
  auto const number = static_cast<std::size_t>(type);
  if (number == 0 || number > known_dtypes.size()) {
    fail(errc::unsupported_format, "dtype number ", number, " is unknown to this release");
  }
  return known_dtypes[number - 1];
}

}  // namespace

std::size_t size_of(dtype type) { return facts_of(type).bytes; }

std::string_view name_of(dtype type) { return facts_of(type).name; }

std::optional<dtype> dtype_named(std::string_view name) noexcept {
  auto const* const found = std::ranges::find(known_dtypes, name, &dtype_facts::name);
  if (found == known_dtypes.end()) return std::nullopt;
  return static_cast<dtype>(found - known_dtypes.begin() + 1);
}

shape::shape(std::span<std::uint64_t const> extents) : rank_{extents.size()} {
  if (rank_ > max_rank) {
    fail(errc::invalid_argument, "an array of ", rank_, " axes has more than the ", max_rank,
         " that gapless takes; reshape it");
  }
  std::ranges::copy(extents, extents_.begin());

  // Below this, a size in bytes fits 63 bits for every dtype.
  constexpr std::uint64_t value_limit = std::uint64_t{1} << 59;
  std::uint64_t values = 1;
  for (std::uint64_t const extent : extents) {
    if (__builtin_mul_overflow(values, std::max<std::uint64_t>(extent, 1), &values) ||
        values >= value_limit) {
      fail(errc::invalid_argument, "shape ", to_string(*this), " has too many values");
    }
  }
}

std::uint64_t shape::count() const noexcept {
  return std::accumulate(extents_.begin(), extents_.begin() + rank_, std::uint64_t{1},
                         std::multiplies{});
}

std::string to_string(shape const& extents) {
  std::string text = "(";
  for (std::size_t axis = 0; axis < extents.rank(); ++axis) {
    if (axis > 0) text += ", ";
    text += std::to_string(extents[axis]);
  }
  return text + (extents.rank() == 1 ? ",)" : ")");
}

shape shape_of(region part, shape const& whole) {
  if (part.empty()) return whole;
  if (part.size() > whole.rank()) {
    fail(errc::invalid_argument, "the region has ", part.size(), " slices but the array has shape ",
         to_string(whole));
  }
  std::array<std::uint64_t, shape::max_rank> extents{};
  std::ranges::copy(whole.extents(), extents.begin());
  for (std::size_t axis = 0; axis < part.size(); ++axis) {
    auto const [start, stop, step] = part[axis];
    if (step == 0 || start > stop || stop > whole[axis]) {
      fail(errc::invalid_argument, "slice ", start, ":", stop, ":", step, " does not fit axis ",
           axis, " of shape ", to_string(whole));
    }
    extents[axis] = start == stop ? 0 : (stop - start - 1) / step + 1;
  }
  return shape{std::span{extents.data(), whole.rank()}};
}

shape shape_at_level(shape const& whole, unsigned level) {
  constexpr unsigned most = 32;
  if (level > most) fail(errc::invalid_argument, "level is ", level, ", and can be at most ", most);
  std::array<std::uint64_t, shape::max_rank> extents{};
  for (std::size_t axis = 0; axis < whole.rank(); ++axis)
    extents[axis] = whole[axis] == 0 ? 0 : ((whole[axis] - 1) >> level) + 1;
  return shape{std::span{extents.data(), whole.rank()}};
}

}  // namespace gapless
