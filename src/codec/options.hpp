// Which options a codec takes, and how a header stores them. Several codecs share each format.
#pragma once

#include "gapless/descriptor.hpp"
#include "simt/portable.hpp"

namespace gapless::detail {

/// The places that a stored descriptor has for options (docs/format.md, "The frame").
struct stored_options {
  static constexpr u32 max_words = 1 + max_fill_values;

  u8 flags;
  u32 parameter;
  u32 count;  ///< So many of the words follow the extents.
  u64 words[max_words];
};

/// In `stored_options::flags`, it says that the frame is of its codec's entry `without_bound`.
inline constexpr u8 no_bound_flag = 4;

struct option_format {
  /// Whether it takes a bound and fill values. The body of such a codec's frame starts with the
  /// bound as a double, where a relative one has been made absolute.
  bool takes_bound = false;

  /// 0 if it takes no `chunk_bytes`.
  u32 default_chunk_bytes = 0;

  /// Throws if the options that it takes have wrong values, or do not suit the dtype. The registry
  /// has already refused the options that it does not take.
  void (*check)(options const&, dtype) = [](options const&, dtype) {};

  stored_options (*write)(options const&) = [](options const&) { return stored_options{}; };

  /// It need check nothing: what does not come back from `write` unchanged is refused.
  void (*read)(stored_options const&, options&) = [](stored_options const&, options&) {};
};

inline constexpr option_format no_options{};
extern option_format const bound_options;
extern option_format const chunk_options;

/// The value of whichever bound the options have.
[[nodiscard]] std::optional<double> given_bound(options const& opts) noexcept;

/// Throws unless `type` is a real float of 16 bits or more. `user` is what needs that.
void require_floats(dtype type, char const* user);

}  // namespace gapless::detail
