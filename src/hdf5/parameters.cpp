#include "hdf5/parameters.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "codec/fill_values.hpp"
#include "codec/options.hpp"
#include "codec/registry.hpp"
#include "core/fail.hpp"

namespace gapless::detail::hdf5 {
namespace {

// The flags of the settings. Those for the kinds of bound are the C interface's.
constexpr std::pair<u32, std::optional<double> options::*> bound_flags[] = {
    {1, &options::abs_error}, {2, &options::rel_error}, {8, &options::pointwise_error}};
constexpr u32 bound_is_spent = 16;
constexpr u32 known_setting_flags = 1 | 2 | 8 | bound_is_spent;

// The flags of the chunks.
constexpr u32 big_endian = 1;
constexpr u32 fill_is_chosen = 2;
constexpr u32 pads_with_zeros = 4;
constexpr u32 known_chunk_flags = big_endian | fill_is_chosen | pads_with_zeros;

/// One is left for the dataset's own.
constexpr u32 max_given_fills = max_fill_values - 1;

void append(std::vector<u32>& words, double number) {
  u64 const bits = bit_cast<u64>(number);
  words.insert(words.end(), {static_cast<u32>(bits), static_cast<u32>(bits >> 32)});
}

class word_reader {
 public:
  explicit word_reader(std::span<u32 const> words) : words_{words} {}

  [[nodiscard]] std::size_t left() const { return words_.size(); }

  u32 word() { return words_.empty() ? 0 : std::exchange(words_, words_.subspan(1))[0]; }

  double number() {
    u64 const low = word();
    return bit_cast<double>(low | u64{word()} << 32);
  }

 private:
  std::span<u32 const> words_;
};

void require_known(bool is_known, char const* what) {
  if (is_known) return;
  fail(errc::unsupported_format, "the filter's parameters have an unknown ", what,
       "; check them, or upgrade gapless if a later release wrote them");
}

void check_settings(options const& opts, std::size_t fills) {
  if (fills > max_given_fills) {
    fail(errc::invalid_argument, "the HDF5 filter takes up to ", max_given_fills,
         " fill values, since it adds the dataset's own");
  }
  if (opts.chunk_bytes != 0) fail(errc::invalid_argument, "the HDF5 filter takes no chunk_bytes");
  if (entry_of(opts.codec).can.takes_reference) {
    fail(errc::invalid_argument, "the ", name_of(opts.codec),
         " codec needs a reference, which an HDF5 chunk does not have");
  }
}

filter_settings read_settings(word_reader& reader) {
  u32 const number = reader.word();
  u32 const flags = reader.word();
  require_known(number <= 255, "codec");
  require_known((flags & ~known_setting_flags) == 0, "flag");
  double const bound = reader.number();
  options opts;
  for (auto const& [flag, member] : bound_flags) {
    if ((flags & flag) != 0) opts.*member = bound;
  }
  if (!given_bound(opts) && bound != 0)
    fail(errc::invalid_argument, "the filter's parameters have a bound, but no flag for its kind");
  opts.codec = number != 0         ? static_cast<codec>(number)
               : given_bound(opts) ? rewritable_codec
                                   : default_codec(false);
  u32 const fill_count = reader.word();
  check_settings(opts, fill_count);
  std::vector<double> fills(fill_count);
  std::ranges::generate(fills, [&] { return reader.number(); });
  set_fill_values(opts, fills);
  return {opts, (flags & bound_is_spent) != 0};
}

std::size_t fill_words(dtype type) { return ceil_div(size_of(type), sizeof(u32)); }

chunk_format read_chunk_format(word_reader& reader) {
  u32 const head = reader.word();
  u32 const rank = head >> 8 & 255;
  u32 const flags = head >> 16;
  require_known((flags & ~known_chunk_flags) == 0, "flag");
  chunk_format chunks{.type = static_cast<dtype>(head & 255),
                      .is_big_endian = (flags & big_endian) != 0,
                      .is_fill_chosen = (flags & fill_is_chosen) != 0,
                      .pads_with_fill = (flags & pads_with_zeros) == 0};
  require_known(reader.left() == fill_words(chunks.type) + rank, "length");
  for (std::size_t i = 0; i < fill_words(chunks.type); ++i)
    store(&chunks.fill.at(sizeof(u32) * i), reader.word());
  std::vector<u64> extents(rank);
  std::ranges::generate(extents, [&] { return reader.word(); });
  require_known(std::ranges::count(extents, 0) == 0 && (rank != 0 || chunks.type == dtype::uint8),
                "shape");
  chunks.extents = shape{extents};
  return chunks;
}

/// The fill value, or both parts of a complex one.
std::vector<double> numbers_in_fill(chunk_format const& chunks) {
  runtime_format const format{value_kind::of({}, chunks.type)};
  std::vector<double> numbers;
  for (std::size_t at = 0; at < size_of(chunks.type); at += format.width())
    numbers.push_back(format.widen(format.read(reinterpret_cast<u8 const*>(&chunks.fill.at(at)))));
  return numbers;
}

}  // namespace

options options_for(filter_settings const& settings, chunk_format const& chunks) {
  options opts = settings.opts;
  check_options(opts, chunks.type);

  // HDF5's default fill value, 0, marks nothing. But the cells of a chunk that are not yet written
  // hold it, and must not widen the range.
  if (!given_bound(opts) || !(chunks.is_fill_chosen || opts.rel_error)) return opts;
  std::vector<double> fills = fill_values_of(opts);
  for (double const number : numbers_in_fill(chunks)) {
    if (std::isfinite(number) && std::ranges::count(fills, number) == 0) fills.push_back(number);
  }
  set_fill_values(opts, fills);
  check_options(opts, chunks.type);
  return opts;
}

std::vector<u32> words_of(filter_parameters const& parameters) {
  auto const& [opts, is_bound_spent] = parameters.settings;
  std::vector<double> const fills = fill_values_of(opts);
  check_settings(opts, fills.size());
  std::vector<u32> words{static_cast<u32>(opts.codec), is_bound_spent ? bound_is_spent : 0};
  for (auto const& [flag, member] : bound_flags) words[1] |= opts.*member ? flag : 0;
  append(words, given_bound(opts).value_or(0));
  words.push_back(static_cast<u32>(fills.size()));
  for (double const fill : fills) append(words, fill);
  if (!parameters.chunks) return words;

  chunk_format const& chunks = *parameters.chunks;
  u32 const flags = (chunks.is_big_endian ? big_endian : 0) |
                    (chunks.is_fill_chosen ? fill_is_chosen : 0) |
                    (chunks.pads_with_fill ? 0 : pads_with_zeros);
  words.push_back(static_cast<u32>(chunks.type) | static_cast<u32>(chunks.extents.rank()) << 8 |
                  flags << 16);
  for (std::size_t i = 0; i < fill_words(chunks.type); ++i)
    words.push_back(load<u32>(&chunks.fill.at(sizeof(u32) * i)));
  for (u64 const extent : chunks.extents.extents()) {
    if (extent > UINT32_MAX)
      fail(errc::invalid_argument, "the chunks are too large for the filter");
    words.push_back(static_cast<u32>(extent));
  }
  return words;
}

filter_parameters parse_parameters(std::span<u32 const> words) {
  word_reader reader{words};
  filter_parameters parameters{read_settings(reader)};
  if (reader.left() != 0) parameters.chunks = read_chunk_format(reader);
  return parameters;
}

}  // namespace gapless::detail::hdf5
