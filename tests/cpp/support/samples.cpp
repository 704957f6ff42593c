#include "support/samples.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <map>
#include <random>

#include "frame/checksum.hpp"

namespace gapless::test {
namespace {

using u64 = std::uint64_t;
using engine = std::mt19937_64;

/// Close to a unit normal. The standard distributions differ from one library to the next.
double bell(engine& random) {
  u64 const bits = random();
  double sum = 0;
  for (int i = 0; i < 8; ++i) sum += static_cast<double>(bits >> 8 * i & 0xFF);
  return (sum - 1020) / 209 + static_cast<double>(random() >> 11) * 0x1p-61;
}

u64 weight32(engine& random) {
  return std::bit_cast<std::uint32_t>(static_cast<float>(0.02 * bell(random)));
}

u64 decimal(u64 hundredths) { return std::bit_cast<u64>(static_cast<double>(hundredths) / 100); }

/// A value that looks random, and depends only on `number`.
u64 scattered(u64 number) { return detail::word_checksum(number, 0); }

/// The lane that would Huffman-code this byte.
u64 lane_of(u64 byte) { return byte / 16 % 32 ^ byte / 512 % 16; }

struct recipe {
  std::size_t width;
  std::function<u64(engine&, u64 index, u64 previous)> next;
};

std::map<std::string, recipe> const& recipes() {
  static std::map<std::string, recipe> const all{
      {"zeros", {8, [](engine&, u64, u64) { return u64{0}; }}},
      {"constant", {8, [](engine&, u64 i, u64) { return 0x0123456789ABCDEF + i % 2; }}},
      {"noise", {8, [](engine& r, u64, u64) { return r(); }}},
      {"int8_weights", {1, [](engine& r, u64, u64) { return u64(std::lround(11 * bell(r))); }}},
      {"bf16_weights", {2, [](engine& r, u64, u64) { return weight32(r) >> 16; }}},
      {"fp32_weights", {4, [](engine& r, u64, u64) { return weight32(r); }}},
      {"fp64_weights", {8, [](engine& r, u64, u64) { return std::bit_cast<u64>(bell(r)); }}},
      {"int8_outliers",
       {1, [](engine& r, u64, u64) { return r() % 700 == 0 ? r() : u64(std::lround(bell(r))); }}},
      {"fp32_outliers",
       {4, [](engine& r, u64, u64) { return r() % 300 == 0 ? r() : weight32(r); }}},
      {"uneven_lanes",
       {1, [](engine& r, u64 i, u64) { return lane_of(i) < 3 ? r() % 24 : r() % 8 / 7; }}},
      {"records", {1, [](engine& r, u64 i, u64) { return i % 64 < 16 ? r() : r() % 3; }}},
      {"one_wild_lane", {1, [](engine& r, u64 i, u64) { return lane_of(i) == 5 ? r() : r() % 3; }}},
      {"barely_compressible", {1, [](engine& r, u64, u64) { return r() % 215; }}},
      {"bools", {1, [](engine& r, u64, u64) { return r() % 2; }}},
      {"int16_signed", {2, [](engine& r, u64, u64) { return r() % 1000 - 500; }}},
      {"int32_keys", {4, [](engine& r, u64, u64) { return r() % 100'000; }}},
      {"int64_keys", {8, [](engine& r, u64, u64) { return r() % 100; }}},
      {"int64_wide",
       {8, [](engine& r, u64, u64) { return (u64{1} << 63) + (r() >> 19) - 99'999; }}},
      {"int8_walk", {1, [](engine& r, u64, u64 last) { return last + r() % 4 - 1; }}},
      {"int16_walk", {2, [](engine& r, u64, u64 last) { return last + r() % 64 - 30; }}},
      {"int32_ramp", {4, [](engine&, u64 i, u64) { return 7 - 3 * i; }}},
      {"timestamps",
       {8, [](engine& r, u64 i, u64 t) { return (i == 0 ? u64{17} << 46 : t) + r() % 2000; }}},
      {"int64_leaps", {8, [](engine& r, u64, u64 last) { return last + (r() >> 27); }}},
      {"bf16_relu",
       {2, [](engine& r, u64, u64) { return r() % 2 * (weight32(r) >> 16 & 0x7FFF); }}},
      {"fp32_zero_runs",
       {4, [](engine& r, u64 i, u64) { return i % 517 < 300 ? 0 : weight32(r); }}},
      {"sparse_noise", {8, [](engine& r, u64, u64) { return r() % 3 == 0 ? r() : 0; }}},
      {"sparse_halves", {2, [](engine& r, u64, u64) { return r() % 4 == 0 ? u64{0x3F00} : 0; }}},
      {"sparse_ones", {4, [](engine& r, u64, u64) { return r() % 4 == 0 ? u64{0x3F9D70A4} : 0; }}},
      {"nearly_zero", {1, [](engine& r, u64, u64) { return r() % 3000 == 0 ? r() : 0; }}},
      {"times_and_nulls",
       {8, [](engine& r, u64 i, u64) { return r() % 5 == 0 ? 0 : (u64{17} << 46) + 1000 * i; }}},
      {"prices", {8, [](engine& r, u64, u64) { return decimal(r() % 100'001); }}},
      {"prices_and_nans",
       {8,
        [](engine& r, u64, u64) {
          return r() % 4 == 0 ? u64{0x7FF8} << 48 : r() % 200 == 0 ? r() : decimal(r() % 5000);
        }}},
      {"price_walk",
       {8, [](engine& r, u64 i, u64) { return decimal(900'000 + 40 * i + r() % 9); }}},
      {"scaled_readings",
       {4,
        [](engine& r, u64, u64) {
          return u64{std::bit_cast<std::uint32_t>(
              static_cast<float>(static_cast<int>(r() % 9000) - 4000) * 0.001F)};
        }}},
      {"whole_seconds",
       {8,
        [](engine& r, u64 i, u64 t) {
          return (i == 0 ? 1'700'000'000 : t / 1'000'000'000) * 1'000'000'000 +
                 r() % 60 * 1'000'000'000;
        }}},
      {"int64_categories",
       {8, [](engine& r, u64, u64) { return scattered(r() % 3000 == 0 ? r() : r() % 1000); }}},
      {"int32_categories",
       {4, [](engine& r, u64, u64 last) { return r() % 4 != 0 ? last : scattered(r() % 40); }}},
      {"int32_outliers",
       {4, [](engine& r, u64, u64) { return r() % 100 == 0 ? r() >> 34 : r() % 100; }}},
      {"int64_sentinels",
       {8, [](engine& r, u64, u64) { return r() % 3 == 0 ? u64{1} << 63 : r() % 100'000; }}},
      {"int64_runs",
       {8, [](engine& r, u64, u64 last) { return r() % 20 == 0 ? r() >> 24 : last; }}},
      {"even_runs", {8, [](engine&, u64 i, u64) { return scattered(i / 20) >> 24; }}},
      {"prices_among_nans",
       {8, [](engine& r, u64,
              u64) { return r() % 20 != 0 ? u64{0x7FF8} << 48 : decimal(r() % 100'001); }}},
      {"sorted_with_jumps",
       {4, [](engine& r, u64, u64 last) { return last + (r() % 150 == 0 ? r() >> 40 : r() % 4); }}},
  };
  return all;
}

/// Stretches of every kind, so that one code book meets data that it was not made for.
bytes mixture(std::size_t size, engine& random) {
  std::vector<std::string> const kinds = sample_kinds();
  bytes data;
  while (data.size() < size) {
    std::string const& kind = kinds[random() % recipes().size()];
    std::size_t const length = 8 * (1 + random() % 3000);
    bytes const part = sample(kind, length, random());
    data.insert(data.end(), part.begin(), part.end());
  }
  data.resize(size);
  return data;
}

}  // namespace

std::vector<std::string> sample_kinds() {
  std::vector<std::string> kinds;
  for (auto const& entry : recipes()) kinds.push_back(entry.first);
  kinds.emplace_back("mixture");
  return kinds;
}

bytes sample(std::string const& kind, std::size_t size, std::uint64_t seed) {
  engine random{seed};
  if (kind == "mixture") return mixture(size, random);
  auto const& [width, next] = recipes().at(kind);
  bytes data(size);
  u64 value = 0;
  for (std::size_t at = 0; at < size; at += width) {
    value = next(random, at / width, value);
    std::memcpy(&data[at], &value, std::min(width, size - at));
  }
  return data;
}

}  // namespace gapless::test
