// Between a chunk as HDF5 holds it in memory, and the frame that the file stores.
//
// A frame holds little-endian values. It leaves out the slices at the end of each axis that are all
// padding, so an edge chunk's frame is that of the part which lies inside the dataset.
#pragma once

#include <cstdlib>
#include <memory>

#include "hdf5/parameters.hpp"

namespace gapless::detail::hdf5 {

/// Bytes from `malloc`, since HDF5 frees a filter's result itself.
struct malloc_bytes {
  explicit malloc_bytes(std::size_t count);

  [[nodiscard]] std::span<std::byte> bytes() const { return {data.get(), size}; }

  std::unique_ptr<std::byte, decltype(&std::free)> data;
  std::size_t capacity;
  std::size_t size;
};

/// Reverses the bytes of each number, or of each part of a complex one.
void swap_bytes(std::span<std::byte> values, dtype type);

[[nodiscard]] malloc_bytes encode_chunk(filter_parameters const& parameters,
                                        std::span<std::byte const> chunk);

/// Throws if the frame is damaged, or is not one of such a chunk.
[[nodiscard]] malloc_bytes decode_chunk(filter_parameters const& parameters,
                                        std::span<std::byte const> frame);

}  // namespace gapless::detail::hdf5
