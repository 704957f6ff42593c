#include "support/fields.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>

#include "codec/fill_values.hpp"
#include "codec/registry.hpp"
#include "codec/value_formats.hpp"

namespace gapless::test {
namespace {

using detail::with_float_format;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// What a kind may draw on at one cell.
struct cell {
  double smooth;
  double noise;
  double uniform;
  double largest;  ///< Of the dtype, like the next.
  double least;
};

using formula = std::function<double(cell const&)>;

std::map<std::string, formula> const& formulas() {
  static std::map<std::string, formula> const all{
      {"smooth", [](cell const& c) { return c.smooth; }},
      {"rough", [](cell const& c) { return c.smooth + 0.02 * c.noise; }},
      {"noise", [](cell const& c) { return c.noise; }},
      {"heavy_tails", [](cell const& c) { return 0.01 * c.noise / (c.uniform + 1e-3); }},
      {"pulse", [](cell const& c) { return c.smooth > 0.8 ? c.smooth - 0.8 : 0; }},
      {"layers", [](cell const& c) { return std::floor(3 * c.smooth); }},
      {"offset", [](cell const& c) { return 3000 + c.smooth; }},
      {"zeros", [](cell const&) { return 0; }},
      {"constant", [](cell const&) { return -7.3; }},
      {"land", [](cell const& c) { return c.smooth > 0.3 ? land_fill : c.smooth; }},
      {"near_land", [](cell const& c) { return land_fill + 8 * c.smooth * std::round(c.uniform); }},
      {"nan_land", [](cell const& c) { return c.smooth > 0.3 ? std::nan("") : c.smooth; }},
      {"two_marks",
       [](cell const& c) {
         return c.smooth > 0.3 ? (c.uniform < 0.01 ? infinity : land_fill)
                               : (c.smooth < -0.5 ? -0.0 : c.smooth);
       }},
      {"speckled", [](cell const& c) { return c.uniform < 0.4 ? std::nan("") : c.smooth; }},
      {"specials",
       [](cell const& c) {
         double const odd[] = {std::nan(""), infinity, -infinity, c.largest / 3, -0.0, land_fill};
         return c.uniform < 0.003 ? odd[static_cast<int>(c.uniform * 2000)] : c.smooth;
       }},
      {"huge", [](cell const& c) { return c.largest * std::sin(c.smooth + 0.1 * c.noise); }},
      {"subnormal", [](cell const& c) { return 100 * c.least * c.smooth; }},
      {"any_magnitude", [](cell const& c) { return c.smooth * std::exp2(12 * c.noise); }},
      {"any_bits", {}},
  };
  return all;
}

/// Whether |a - b| <= limit. The second term is what the subtraction rounded off.
bool is_exactly_within(double a, double b, double limit) {
  double const difference = a - b;
  if (std::fabs(difference) != limit) return std::fabs(difference) < limit;
  double const part = difference - a;
  double const lost = (a - (difference - part)) + (-b - part);
  return lost == 0 || (lost < 0) != (difference < 0);
}

/// The dtype of a value, or of each part of a complex one.
dtype part_of(dtype type) { return detail::value_kind::of({}, type).type; }

std::size_t parts_in(descriptor const& desc) {
  return array_bytes(desc) / size_of(part_of(desc.dtype));
}

template <class Body>
auto with_integer(dtype type, Body const& body) {
  return detail::with_width(static_cast<unsigned>(size_of(type)), [&](auto width) {
    using word = detail::unsigned_of<width>;
    return detail::is_signed_integer(type) ? body(std::make_signed_t<word>{}) : body(word{});
  });
}

double value_in(bytes const& values, dtype whole, std::size_t index) {
  dtype const type = part_of(whole);
  std::byte const* const address = &values[index * size_of(type)];
  if (!detail::has_float_format(type)) {
    return with_integer(type, [&]<class Integer>(Integer) {
      auto const value = static_cast<double>(detail::load<Integer>(address));
      return std::fabs(value) < 0x1p53 ? value : infinity;  // which must come back exactly
    });
  }
  return with_float_format(type, [&]<class Format>(Format) -> double {
    return Format::widen(detail::load<typename Format::bits>(address));
  });
}

/// The values of a float64 field, times 100 except for `land_fill`, as integers that saturate.
bytes as_integers(field const& reals, dtype type) {
  bytes values(reals.desc.shape.count() * size_of(type));
  with_integer(type, [&]<class Integer>(Integer) {
    using limits = std::numeric_limits<Integer>;
    for (std::size_t i = 0; i < reals.desc.shape.count(); ++i) {
      long double const value =
          std::round(reals.at(i) == land_fill ? land_fill : 100 * reals.at(i));
      long double const held =
          std::fmin(std::fmax(value, limits::min() + 0.0L), limits::max() + 0.0L);
      detail::store(&values[i * sizeof(Integer)], static_cast<Integer>(held));
    }
  });
  return values;
}

/// Turns real floats under an absolute or a relative bound into one of the other kinds of values.
void vary_the_values(descriptor& desc, std::mt19937_64& random) {
  options& opts = desc.options;
  double const bound = detail::given_bound(opts).value_or(0);
  if (random() % 3 == 0) {
    desc.dtype = static_cast<dtype>(static_cast<unsigned>(dtype::int8) + random() % 8);
    if (opts.abs_error) opts.abs_error = std::min(100 * bound, 1e300);
    if (opts.fill_value && (size_of(desc.dtype) == 1 || !detail::is_signed_integer(desc.dtype)))
      opts.fill_value = 0;
    return;
  }
  if (random() % 2 == 0)
    desc.dtype = static_cast<dtype>(static_cast<unsigned>(dtype::complex32) + random() % 3);
  if (random() % 3 == 0) return;
  opts.abs_error = opts.rel_error = std::nullopt;
  opts.pointwise_error = std::min(bound, 0.9);
}

}  // namespace

double field::at(std::size_t index) const { return value_in(values, desc.dtype, index); }

std::ostream& operator<<(std::ostream& out, field const& shown) {
  options const& opts = shown.desc.options;
  return out << shown.kind << " " << name_of(shown.desc.dtype) << " " << to_string(shown.desc.shape)
             << " " << name_of(opts.codec)
             << (opts.rel_error         ? " rel "
                 : opts.pointwise_error ? " pointwise "
                                        : " abs ")
             << detail::given_bound(opts).value_or(0) << " with "
             << detail::fill_values_of(opts).size() << " fill values";
}

std::vector<std::string> field_kinds() {
  std::vector<std::string> kinds;
  for (auto const& [kind, _] : formulas()) kinds.push_back(kind);
  return kinds;
}

field make_field(std::string const& kind, descriptor const& desc, std::uint64_t seed) {
  formula const& value_at = formulas().at(kind);
  if (!value_at) return {desc, sample("noise", array_bytes(desc), seed), kind};

  if (!detail::has_float_format(part_of(desc.dtype)))
    return {desc, as_integers(make_field(kind, {dtype::float64, desc.shape}, seed), desc.dtype),
            kind};

  field made{desc, bytes(array_bytes(desc)), kind};
  std::uint64_t const parts = size_of(desc.dtype) / size_of(part_of(desc.dtype));
  std::mt19937_64 random{seed};
  std::normal_distribution<double> normal;
  std::uniform_real_distribution<double> uniform;
  with_float_format(part_of(desc.dtype), [&]<class Format>(Format) {
    using bits = typename Format::bits;
    double const largest = Format::widen(static_cast<bits>(Format::narrow(INFINITY) - 1));
    for (std::uint64_t i = 0; i < parts_in(desc); ++i) {
      auto phase = static_cast<double>(seed + i % parts);
      double other = 0;
      std::uint64_t rest = i / parts;
      for (std::size_t axis = desc.shape.rank(); axis-- > 0; rest /= desc.shape[axis]) {
        auto const place = static_cast<double>(rest % desc.shape[axis]);
        phase += place * (0.05 + 0.02 * static_cast<double>(axis));
        other += place * (axis % 2 == 0 ? 0.21 : -0.13);
      }
      double const value = value_at({0.7 * std::sin(phase) + 0.3 * std::cos(other), normal(random),
                                     uniform(random), largest, Format::least_spacing});
      detail::store(&made.values[i * sizeof(bits)],
                    std::isnan(value) ? static_cast<bits>(~seed % 4 | ~std::uint64_t{3})
                                      : Format::narrow(static_cast<typename Format::real>(value)));
    }
  });
  return made;
}

field random_field(std::mt19937_64& random) {
  static std::vector<shape> const shapes{{},
                                         {0},
                                         {5, 0, 3},
                                         {1},
                                         {33},
                                         {4096},
                                         {4097},
                                         {9000},
                                         {64, 64},
                                         {65, 130},
                                         {17, 300},
                                         {3, 70, 90},
                                         {700, 3},
                                         {16, 16, 16},
                                         {32, 16, 48},
                                         {17, 9, 35},
                                         {19, 21, 23},
                                         {2, 8, 9, 40},
                                         {20, 20, 20, 2},
                                         {3, 4, 5, 6, 7},
                                         {1, 128, 1, 64}};
  static std::vector<std::string> const kinds = field_kinds();
  auto const pick = [&](auto const& items) { return items[random() % std::size(items)]; };
  constexpr double bounds[] = {0.3,  1e-2, 1e-2,  1e-3, 1e-3,  1e-4, 0x1p-12,
                               1e-6, 3e-8, 1e-12, 0,    1e-40, 1e35, 1e308};

  descriptor desc{pick(float_dtypes), pick(shapes), {pick(bounded_codecs)}};
  (random() % 2 == 0 ? desc.options.abs_error : desc.options.rel_error) = pick(bounds);
  if (random() % 2 == 0) desc.options.fill_value = random() % 4 == 0 ? 0 : land_fill;
  if (random() % 4 == 0) desc.options.more_fill_values = {0.0, 1.0};
  if (random() % 3 == 0) vary_the_values(desc, random);
  std::string const kind = pick(kinds);
  return make_field(kind, desc, random() % 1000);
}

field repeated_noise(descriptor const& desc, std::size_t thin_axis) {
  field made = make_field("noise", desc);
  std::size_t inner = size_of(desc.dtype);
  for (std::size_t axis = thin_axis + 1; axis < desc.shape.rank(); ++axis)
    inner *= desc.shape[axis];
  for (std::size_t i = 0; i < made.values.size(); ++i)
    made.values[i] = made.values[i - i / inner % desc.shape[thin_axis] * inner];
  return made;
}

bytes reference_frame(field const& original) {
  descriptor const& desc = original.desc;
  context const one_thread{device::cpu(), {.threads = 1}};
  return one_thread.compress({original.values.data(), desc.dtype, desc.shape}, desc.options, {})
      .to_bytes();
}

bytes reference_values(bytes const& frame, descriptor const& desc) {
  bytes values(array_bytes(desc));
  context{device::cpu(), {.threads = 1}}.decompress({frame, desc},
                                                    {values.data(), desc.dtype, desc.shape}, {});
  return values;
}

testing::AssertionResult keeps_its_bound(field const& original, bytes const& restored) {
  descriptor const& desc = original.desc;
  dtype const type = part_of(desc.dtype);
  std::size_t const width = size_of(type);
  std::vector<double> fills = detail::fill_values_of(desc.options);
  for (double& fill : fills) {
    if (!detail::has_float_format(type)) continue;
    fill = with_float_format(type, [&]<class Format>(Format) -> double {
      return Format::widen(Format::narrow(static_cast<typename Format::real>(fill)));
    });
  }
  auto const is_ordinary = [&](bytes const& values, std::size_t i) {
    double const value = value_in(values, desc.dtype, i);
    return std::isfinite(value) && std::ranges::count(fills, value) == 0;
  };

  long double low = HUGE_VALL;
  long double high = -HUGE_VALL;
  for (std::size_t i = 0; i < parts_in(desc); ++i) {
    if (!is_ordinary(original.values, i)) continue;
    low = std::min<long double>(low, original.at(i));
    high = std::max<long double>(high, original.at(i));
  }
  double bound = desc.options.abs_error.value_or(0);
  if (desc.options.rel_error && low < high)
    bound = std::nextafter(static_cast<double>((high - low) * *desc.options.rel_error), 0);

  if (type != desc.dtype) bound = static_cast<double>(bound / std::sqrt(2.0L));

  for (std::size_t i = 0; i < parts_in(desc); ++i) {
    if (desc.options.pointwise_error)
      bound = *desc.options.pointwise_error * std::fabs(original.at(i));
    double const back = value_in(restored, desc.dtype, i);
    bool const holds =
        is_ordinary(original.values, i) && bound > 0
            ? is_ordinary(restored, i) && low <= back && back <= high &&
                  is_exactly_within(original.at(i), back, bound)
            : std::memcmp(&original.values[i * width], &restored[i * width], width) == 0;
    if (!holds) {
      return testing::AssertionFailure() << original << ": value " << i << ", " << original.at(i)
                                         << ", came back as " << back << " under " << bound;
    }
  }
  return testing::AssertionSuccess();
}

double UnderABound::round_trip(field const& original, std::size_t skew) {
  descriptor const& desc = original.desc;
  std::size_t const array_skew = skew * size_of(desc.dtype);
  fenced const input = put(original.values, array_skew);
  fenced const frame = garbage(max_frame_bytes(desc), skew);
  fenced const out = garbage(original.values.size(), array_skew);
  ctx().compress(original.in(input), desc.options, {frame.span()}, stream());
  ctx().verify({frame.span(), desc}, stream());
  ctx().decompress({frame.span(), desc}, original.in(out), stream());
  ctx().check(stream());

  bytes written = frame.read();
  written.resize(read_header(written).frame_bytes);
  EXPECT_EQ(read_header(written).descriptor, desc);
  EXPECT_TRUE(same_bytes(written, reference_frame(original))) << original;
  EXPECT_TRUE(same_bytes(out.read(), reference_values(written, desc))) << original;
  EXPECT_TRUE(keeps_its_bound(original, out.read()));
  EXPECT_TRUE(same_bytes(input.read(), original.values)) << original;
  return static_cast<double>(original.values.size()) / static_cast<double>(written.size());
}

}  // namespace gapless::test
