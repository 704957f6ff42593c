#include "codec/registry.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "codec/fill_values.hpp"
#include "core/fail.hpp"

// The only list of codecs. Each has an enumerator `codec::NAME`, and its folder defines
// `NAME_entry`.
// clang-format off
#define GAPLESS_FOR_EACH_CODEC(DO) \
  DO(lossless) \
  DO(lorenzo) \
  DO(cosine) \
  DO(wavelet) \
  DO(zstd) \
  DO(lz4) \
  DO(matrix) \
  DO(matrix_small) \
  DO(difference)
// clang-format on

namespace gapless {
namespace detail {

#define GAPLESS_DECLARE_ENTRY(name) extern codec_entry const name##_entry;
GAPLESS_FOR_EACH_CODEC(GAPLESS_DECLARE_ENTRY)

namespace {

#define GAPLESS_LIST_ENTRY(name) &name##_entry,
constexpr std::array entries{GAPLESS_FOR_EACH_CODEC(GAPLESS_LIST_ENTRY)};

codec_entry const* find_entry(codec id) noexcept {
  auto const* const found = std::ranges::find(entries, id, &codec_entry::id);
  return found != entries.end() ? *found : nullptr;
}

bool takes_bound(codec_entry const& entry) { return entry.options.takes_bound; }
bool takes_chunk_bytes(codec_entry const& entry) { return entry.options.default_chunk_bytes != 0; }

bool same_bits(std::optional<double> a, std::optional<double> b) {
  return a && b ? std::bit_cast<u64>(*a) == std::bit_cast<u64>(*b) : !a && !b;
}

}  // namespace

std::span<codec_entry const* const> all_codecs() noexcept { return entries; }

codec_entry const& entry_of(codec id) {
  codec_entry const* const found = find_entry(id);
  if (found == nullptr) {
    fail(errc::unsupported_format, "codec number ", static_cast<unsigned>(id),
         " is unknown to this release; upgrade gapless");
  }
  return *found;
}

codec_entry const& entry_of(options const& opts) {
  codec_entry const& entry = entry_of(opts.codec);
  return entry.without_bound != nullptr && !given_bound(opts) ? *entry.without_bound : entry;
}

codec default_codec(bool has_bound) noexcept { return has_bound ? codec::cosine : codec::lossless; }

std::string codec_names(bool (*test)(codec_entry const&)) {
  auto left =
      std::ranges::count_if(entries, [&](codec_entry const* entry) { return test(*entry); });
  std::string names;
  for (codec_entry const* const entry : entries) {
    if (!test(*entry)) continue;
    --left;
    names.append(entry->name).append(left > 1 ? ", " : left == 1 ? " or " : "");
  }
  return names;
}

void check_options(options const& opts, dtype type) {
  codec_entry const& entry = entry_of(opts);
  if (opts.chunk_bytes != 0 && !takes_chunk_bytes(entry)) {
    fail(errc::invalid_argument, "the ", entry.name, " codec takes no chunk_bytes; choose ",
         codec_names(takes_chunk_bytes));
  }
  if (given_bound(opts) && !takes_bound(entry)) {
    fail(errc::invalid_argument, "the ", entry.name,
         " codec keeps every bit, so it takes no error bound; choose ", codec_names(takes_bound));
  }
  if (!takes_bound(entry) && !fill_values_of(opts).empty()) {
    fail(errc::invalid_argument, "the ", entry.name,
         " codec keeps every bit, so it takes no fill_value; give a bound too, or leave it out");
  }
  entry.options.check(opts, type);
}

u64 chunk_bytes_of(options const& opts) noexcept {
  codec_entry const* const entry = find_entry(opts.codec);
  return opts.chunk_bytes == 0 && entry != nullptr ? entry->options.default_chunk_bytes
                                                   : opts.chunk_bytes;
}

codec_sizes sizes_of(descriptor const& desc) {
  constexpr u64 frame_limit = u64{1} << 43;
  check_options(desc.options, desc.dtype);
  codec_sizes const sizes = entry_of(desc).sizes_of(desc);
  if (sizes.most_frame_bytes >= frame_limit) {
    fail(errc::invalid_argument, "an array of ", array_bytes(desc),
         " bytes is too large for one frame, which holds 8 TiB; compress it in parts");
  }
  return sizes;
}

tiling tiling_of(descriptor const& desc) {
  if (auto* const ask = entry_of(desc).tiling_of) return ask(desc.shape);
  return {shape{std::vector<u64>(desc.shape.rank(), 1)}};
}

}  // namespace detail

std::string_view name_of(codec method) { return detail::entry_of(method).name; }

std::optional<codec> codec_named(std::string_view name) noexcept {
  for (detail::codec_entry const* const entry : detail::all_codecs()) {
    if (entry->name == name) return entry->id;
  }
  return std::nullopt;
}

bool operator==(options const& a, options const& b) noexcept {
  using detail::same_bits;
  return a.codec == b.codec && detail::chunk_bytes_of(a) == detail::chunk_bytes_of(b) &&
         same_bits(a.abs_error, b.abs_error) && same_bits(a.rel_error, b.rel_error) &&
         same_bits(a.pointwise_error, b.pointwise_error) &&
         std::ranges::equal(detail::fill_values_of(a), detail::fill_values_of(b), same_bits);
}

std::uint64_t array_bytes(descriptor const& desc) {
  return desc.shape.count() * size_of(desc.dtype);
}

std::uint64_t max_frame_bytes(descriptor const& desc) {
  return detail::sizes_of(desc).most_frame_bytes;
}

}  // namespace gapless
