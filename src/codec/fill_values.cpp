#include "codec/fill_values.hpp"

#include <algorithm>

#include "core/cpu_floats.hpp"
#include "core/fail.hpp"

namespace gapless::detail {
namespace {

template <class Format>
fill_set rounded_to(dtype type, std::span<double const> values) {
  using real = typename Format::real;
  fill_set fills;
  std::ranges::fill(fills.bits, Format::narrow(INFINITY) | u64{1} << (Format::fraction_bits - 1));
  for (std::size_t i = 0; i < values.size(); ++i) {
    fills.bits[i] = Format::narrow(static_cast<real>(values[i]) + 0);  // which turns -0 into +0
    real const held = Format::widen(static_cast<typename Format::bits>(fills.bits[i]));
    if (!is_finite(held) || (held == 0) != (values[i] == 0))
      fail(errc::invalid_argument, "fill_value ", values[i], " does not fit in a ", name_of(type));
    fills.reals[i] = bit_cast<unsigned_of<sizeof(real)>>(held);
  }
  return fills;
}

}  // namespace

fill_set fill_set::of(options const& opts, dtype type) {
  std::vector<double> values = fill_values_of(opts);
  std::erase_if(values, [](double value) { return !is_finite(value); });
  default_float_scope const defaults;
  std::ranges::sort(values);
  return with_float_format(type,
                           [&]<class Format>(Format) { return rounded_to<Format>(type, values); });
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
