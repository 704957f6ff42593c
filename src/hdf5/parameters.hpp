// The parameters of the HDF5 filter, which a file stores with each dataset (docs/format-hdf5.md).
//
//   parameters := settings   what the user chose
//                 chunks     what the filter adds when HDF5 creates the dataset
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "gapless/descriptor.hpp"
#include "simt/portable.hpp"

namespace gapless::detail::hdf5 {

inline constexpr int filter_id = 51024;

/// The codec for a bound if the user names none. HDF5 decodes and compresses a chunk again whenever
/// a part of it is written, and only under this codec does that add no error.
inline constexpr codec rewritable_codec = codec::lorenzo;

struct filter_settings {
  options opts;

  /// The chunks were written whole, by a codec that would add a second error. So the filter keeps
  /// every bit of whatever it is given later.
  bool is_bound_spent = false;
};

/// A chunk as HDF5 hands it to the filter. Values that are not numbers are described as bytes.
struct chunk_format {
  dtype type = dtype::uint8;

  /// It has no axes if an earlier filter may have changed the chunk's size.
  shape extents{};

  bool is_big_endian = false;

  /// The dataset's fill value, little-endian, and whether its creator chose it.
  std::array<std::byte, 16> fill{};
  bool is_fill_chosen = false;

  /// HDF5 pads a chunk with zeros instead if the dataset's fill time is "never".
  bool pads_with_fill = true;

  [[nodiscard]] std::array<std::byte, 16> padding() const {
    return pads_with_fill ? fill : decltype(fill){};
  }
};

struct filter_parameters {
  filter_settings settings;
  std::optional<chunk_format> chunks{};
};

/// The options for a dataset's chunks: the user's, and under a bound the dataset's own fill value.
/// Throws unless they suit the chunks.
[[nodiscard]] options options_for(filter_settings const& settings, chunk_format const& chunks);

[[nodiscard]] std::vector<u32> words_of(filter_parameters const& parameters);

/// Words that the settings lack at their end count as 0. Throws if the words make no sense.
[[nodiscard]] filter_parameters parse_parameters(std::span<u32 const> words);

}  // namespace gapless::detail::hdf5
