#include <algorithm>
#include <tuple>

#include "codec/fill_values.hpp"
#include "codec/options.hpp"
#include "codec/registry.hpp"
#include "core/fail.hpp"
#include "simt/reals.hpp"

namespace gapless::detail {

namespace {

constexpr u8 has_fill = 2;

struct bound_kind {
  char const* name;
  std::optional<double> options::* member;
  u8 flag;
};

constexpr bound_kind bound_kinds[] = {{"abs_error", &options::abs_error, 0},
                                      {"rel_error", &options::rel_error, 1},
                                      {"pointwise_error", &options::pointwise_error, 8}};

/// The first that the options have, or else the last of all.
bound_kind const& kind_of_bound(options const& opts) {
  return *std::find_if(std::begin(bound_kinds), std::end(bound_kinds) - 1,
                       [&](bound_kind const& kind) { return (opts.*kind.member).has_value(); });
}

void check_bound(options const& opts, dtype type) {
  auto const given = std::ranges::count_if(
      bound_kinds, [&](bound_kind const& kind) { return (opts.*kind.member).has_value(); });
  if (given != 1) {
    fail(errc::invalid_argument, "the ", name_of(opts.codec),
         " codec needs either abs_error or rel_error or pointwise_error",
         given == 2  ? ", not both"
         : given > 2 ? ", not all three"
                     : "");
  }
  if (double const bound = given_bound(opts).value_or(0); bound < 0 || !is_finite(bound)) {
    fail(errc::invalid_argument, kind_of_bound(opts).name, " is ",
         std::isnan(bound) ? "NaN"
         : bound < 0       ? "negative"
                           : "infinite",
         "; a bound is a finite number from 0 up");
  }
  if (opts.pointwise_error >= 1) {
    fail(errc::invalid_argument, "pointwise_error is ", opts.pointwise_error.value_or(0),
         ", and must be under 1; it is a fraction, so 0.01 allows 1%");
  }
  value_kind const kind = value_kind::of(opts, type);
  if (kind.is_pointwise && kind.is_integer()) {
    fail(errc::invalid_argument, "pointwise_error needs floats, not ", name_of(type),
         "; give integers an abs_error");
  }
  std::ignore = fill_set::of(opts, kind);
}

/// The parameter counts the fill values after the first, whose word is always there.
stored_options write_bound(options const& opts) {
  std::vector<double> const fills = fill_values_of(opts);
  u32 const more = max(static_cast<u32>(fills.size()), 1) - 1;
  stored_options stored{static_cast<u8>(kind_of_bound(opts).flag | (fills.empty() ? 0 : has_fill)),
                        more,
                        2 + more,
                        {bit_cast<u64>(given_bound(opts).value_or(0))}};
  std::ranges::transform(fills, stored.words + 1, [](double fill) { return bit_cast<u64>(fill); });
  return stored;
}

void read_bound(stored_options const& stored, options& opts) {
  auto const* const kind = std::find_if(
      std::begin(bound_kinds), std::end(bound_kinds) - 1,
      [&](bound_kind const& known) { return known.flag == (stored.flags & ~has_fill); });
  opts.*kind->member = bit_cast<double>(stored.words[0]);
  if ((stored.flags & has_fill) == 0) return;
  std::vector<double> fills(1 + min<std::size_t>(stored.parameter, max_fill_values - 1));
  std::memcpy(fills.data(), stored.words + 1, sizeof(double) * fills.size());
  set_fill_values(opts, fills);
}

void check_chunk_bytes(options const& opts, dtype /*type*/) {
  u64 const bytes = opts.chunk_bytes;
  if (bytes != 0 && (bytes % vec_bytes != 0 || bytes < 256 || bytes > 16 << 20)) {
    fail(errc::invalid_argument, "chunk_bytes is ", bytes,
         ", and must be a multiple of 16 from 256 to 16 MiB");
  }
}

stored_options write_chunk_bytes(options const& opts) {
  return {0, static_cast<u32>(chunk_bytes_of(opts)), 0, {}};
}

void read_chunk_bytes(stored_options const& stored, options& opts) {
  opts.chunk_bytes = stored.parameter;
}

}  // namespace

constinit option_format const bound_options{
    .takes_bound = true, .check = check_bound, .write = write_bound, .read = read_bound};

constinit option_format const chunk_options{.default_chunk_bytes = 64 << 10,
                                            .check = check_chunk_bytes,
                                            .write = write_chunk_bytes,
                                            .read = read_chunk_bytes};

std::optional<double> given_bound(options const& opts) noexcept {
  return opts.*kind_of_bound(opts).member;
}

void require_floats(dtype type, char const* user) {
  if (has_float_format(type)) return;
  bool const is_complex = name_of(type).starts_with("complex");
  fail(errc::invalid_argument, user, " needs float16, bfloat16, float32 or float64 values, not ",
       name_of(type),
       is_complex ? "; view the array as real numbers" : "; compress them losslessly");
}

}  // namespace gapless::detail
