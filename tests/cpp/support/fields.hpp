// Seeded fields that between them reach every part of the bounded codecs, and a judge of
// them.
#pragma once

#include <random>

#include "support/rig.hpp"

namespace gapless::test {

inline constexpr dtype float_dtypes[] = {dtype::float32, dtype::float64, dtype::float16,
                                         dtype::bfloat16};
inline constexpr codec bounded_codecs[] = {codec::lorenzo, codec::cosine, codec::wavelet};

/// What the kind "land" puts in its missing cells.
inline constexpr double land_fill = -999;

struct field {
  descriptor desc;
  bytes values;
  std::string kind;

  [[nodiscard]] mutable_array_view in(fenced const& memory) const {
    return {memory.span().data(), desc.dtype, desc.shape};
  }
  [[nodiscard]] bool is_complex() const { return name_of(desc.dtype).starts_with("complex"); }

  /// A complex array counts as its parts.
  [[nodiscard]] double at(std::size_t index) const;
};

std::ostream& operator<<(std::ostream& out, field const& shown);

[[nodiscard]] std::vector<std::string> field_kinds();

/// Unless the kind says otherwise, its values are of about size 1.
[[nodiscard]] field make_field(std::string const& kind, descriptor const& desc,
                               std::uint64_t seed = 1);

/// Any kind, dtype, awkward shape, codec and bound.
[[nodiscard]] field random_field(std::mt19937_64& random);

/// Noise that repeats along `thin_axis`, so that a frame of it interleaves that axis.
[[nodiscard]] field repeated_noise(descriptor const& desc, std::size_t thin_axis);

/// The frame that one CPU thread writes, and what it decodes to.
[[nodiscard]] bytes reference_frame(field const& original);
[[nodiscard]] bytes reference_values(bytes const& frame, descriptor const& desc);

/// Checks every value against the options, in exact arithmetic.
[[nodiscard]] testing::AssertionResult keeps_its_bound(field const& original,
                                                       bytes const& restored);

class UnderABound : public OnEveryDevice {
 protected:
  /// Checks the frame against the reference and the values against the bound. Returns the ratio.
  double round_trip(field const& original, std::size_t skew = 0);

  double ratio_of(std::string const& kind, shape const& extents, options const& opts,
                  dtype type = dtype::float32) {
    return round_trip(make_field(kind, {type, extents, opts}));
  }
};

}  // namespace gapless::test
