#include "codec/fill_values.hpp"

#include <algorithm>
#include <limits>

#include "core/cpu_floats.hpp"
#include "core/fail.hpp"

namespace gapless::detail {
namespace {

u64 usual_nan(dtype type) {
  return with_float_format(type, []<class Float>(Float) {
    return Float::narrow(INFINITY) | u64{1} << (Float::fraction_bits - 1);
  });
}

/// The one after 0 is not subnormal, since code that flushes subnormals would take that for 0.
double next_value_up(value_kind kind, double value) {
  if (kind.is_integer()) return value + 1;
  return with_float_format(kind.type, [&]<class Float>(Float) -> double {
    using real = typename Float::real;
    if (value == 0) return max<double>(std::numeric_limits<real>::min(), Float::least_spacing);
    auto const bits = Float::narrow(static_cast<real>(value));
    return Float::widen(static_cast<typename Float::bits>(value > 0 ? bits + 1 : bits - 1));
  });
}

/// Whether the value is kept exactly without being listed.
bool is_special_anyway(value_kind kind, double value) {
  bool const has_huge_integers = kind.is_integer() && kind.width == 8;
  return !is_finite(value) ||
         (has_huge_integers && std::fabs(value) >= runtime_format::integer_limit);
}

template <class Format>
fill_set rounded_to(Format format, value_kind kind, std::span<double const> values) {
  using real = typename Format::real;
  fill_set fills;
  if (!kind.is_integer()) std::ranges::fill(fills.bits, usual_nan(kind.type));
  for (std::size_t i = 0; i < values.size(); ++i) {
    fills.bits[i] = format.narrow(static_cast<real>(values[i]) + 0);  // which turns -0 into +0
    real const held = format.widen(static_cast<typename Format::bits>(fills.bits[i]));
    if (kind.is_integer() ? held != values[i]
                          : !is_finite(held) || (held == 0) != (values[i] == 0)) {
      fail(errc::invalid_argument, "fill_value ", values[i], " does not fit in a",
           is_signed_integer(kind.type) ? "n " : " ", name_of(kind.type));
    }
    fills.reals[i] = bit_cast<unsigned_of<sizeof(real)>>(held);
  }
  for (u32 i = 0; i < values.size(); ++i) {
    real aside = fills.at<real>(i);
    while (fills.holds(aside)) aside = static_cast<real>(next_value_up(kind, aside));
    fills.asides[i] = bit_cast<unsigned_of<sizeof(real)>>(aside);
  }
  return fills;
}

}  // namespace

fill_set fill_set::of(options const& opts, value_kind kind) {
  std::vector<double> values = fill_values_of(opts);
  std::erase_if(values, [&](double value) { return is_special_anyway(kind, value); });
  default_float_scope const defaults;
  std::ranges::sort(values);
  return with_format(kind, [&](auto format) { return rounded_to(format, kind, values); });
}

std::vector<double> fill_values_of(options const& opts) {
  std::vector<double> values;
  if (opts.fill_value) values.push_back(*opts.fill_value);
  for (std::optional<double> const value : opts.more_fill_values) {
    if (value) values.push_back(*value);
  }
  return values;
}

void set_fill_values(options& opts, std::span<double const> values) {
  if (values.size() > max_fill_values) {
    fail(errc::invalid_argument, "there are ", values.size(), " fill values, and a frame takes ",
         max_fill_values, "; NaN and the infinities are kept without being listed");
  }
  opts.fill_value = values.empty() ? std::nullopt : std::optional{values.front()};
  opts.more_fill_values = {};
  std::ranges::copy(values.subspan(values.empty() ? 0 : 1), opts.more_fill_values.begin());
}

}  // namespace gapless::detail
