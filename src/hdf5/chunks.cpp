#include "hdf5/chunks.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <new>

#include "codec/options.hpp"
#include "codec/value_formats.hpp"
#include "core/fail.hpp"
#include "gapless/context.hpp"

namespace gapless::detail::hdf5 {
namespace {

std::vector<i64> dense_strides(shape const& extents) {
  std::vector<i64> strides(extents.rank(), 1);
  for (std::size_t axis = extents.rank() - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * static_cast<i64>(extents[axis]);
  return strides;
}

/// The smallest box at the chunk's start outside which every value is padding.
shape unpadded_extents(std::span<std::byte const> chunk, chunk_format const& format) {
  auto const padding = format.padding();
  std::size_t const width = size_of(format.type);
  std::size_t const last_axis = format.extents.rank() - 1;
  u64 const row_values = format.extents[last_axis];
  std::vector<u64> ends(last_axis + 1);
  for (u64 row = 0; row < format.extents.count() / row_values; ++row) {
    std::byte const* const values = &chunk[row * row_values * width];
    u64 end = row_values;
    while (end != 0 && std::memcmp(values + (end - 1) * width, padding.data(), width) == 0) --end;
    if (end == 0) continue;
    ends[last_axis] = max(ends[last_axis], end);
    for (u64 axis = last_axis, rest = row; axis-- > 0; rest /= format.extents[axis])
      ends[axis] = max(ends[axis], rest % format.extents[axis] + 1);
  }
  return shape{ends};
}

/// H5Ocopy reuses a filter's result as a buffer for a whole chunk, so that must fit in it too.
malloc_bytes compress(array_view const& values, options const& opts, std::size_t chunk_bytes) {
  malloc_bytes frame{max(max_frame_bytes(describe(values, opts)), chunk_bytes)};
  u64 length = 0;
  context{device::cpu()}.compress(values, opts, {frame.bytes(), &length}, {});
  frame.size = length;
  return frame;
}

void require_fits(descriptor const& desc, chunk_format const& format) {
  bool const has_any_size = format.extents.rank() == 0;
  bool const fits = has_any_size ? desc.shape.rank() == 1
                                 : std::ranges::equal(desc.shape.extents(),
                                                      format.extents.extents(), std::less_equal{});
  if (fits && desc.dtype == format.type) return;
  fail(errc::descriptor_mismatch, "a chunk holds ", name_of(desc.dtype), " ", to_string(desc.shape),
       ", but the dataset's chunks are ", name_of(format.type), " ", to_string(format.extents));
}

}  // namespace

malloc_bytes::malloc_bytes(std::size_t count)
    : data{static_cast<std::byte*>(std::malloc(max<std::size_t>(count, 1))), &std::free},
      capacity{count},
      size{count} {
  if (data == nullptr) throw std::bad_alloc{};
}

void swap_bytes(std::span<std::byte> values, dtype type) {
  std::size_t const width = value_kind::of({}, type).width;
  for (std::size_t at = 0; at < values.size(); at += width)
    std::ranges::reverse(values.subspan(at, width));
}

malloc_bytes encode_chunk(filter_parameters const& parameters, std::span<std::byte const> chunk) {
  // HDF5 does not describe a dataset to a filter if its values have no fixed size.
  if (!parameters.chunks && given_bound(parameters.settings.opts))
    fail(errc::invalid_argument, "a bound needs numbers, not text or sequences of variable length");
  chunk_format const format = parameters.chunks.value_or(chunk_format{});
  options const opts =
      parameters.settings.is_bound_spent ? options{} : options_for(parameters.settings, format);
  if (format.extents.rank() == 0)
    return compress({chunk.data(), format.type, {chunk.size()}}, opts, chunk.size());

  if (chunk.size() != array_bytes({format.type, format.extents})) {
    fail(errc::descriptor_mismatch, "a chunk has ", chunk.size(),
         " bytes, but the filter's parameters describe ", name_of(format.type), " ",
         to_string(format.extents));
  }
  std::vector<std::byte> swapped;
  if (format.is_big_endian) {
    swapped.assign(chunk.begin(), chunk.end());
    swap_bytes(swapped, format.type);
    chunk = swapped;
  }
  return compress(
      {chunk.data(), format.type, unpadded_extents(chunk, format), dense_strides(format.extents)},
      opts, chunk.size());
}

malloc_bytes decode_chunk(filter_parameters const& parameters, std::span<std::byte const> frame) {
  chunk_format const format = parameters.chunks.value_or(chunk_format{});
  bool const has_any_size = format.extents.rank() == 0;
  descriptor const desc =
      read_header(frame, has_any_size ? array_limit{} : array_limit{UINT64_MAX}).descriptor;
  require_fits(desc, format);
  context const cpu{device::cpu()};
  cpu.verify({frame, desc}, {});

  shape const& extents = has_any_size ? desc.shape : format.extents;
  malloc_bytes chunk{array_bytes({format.type, extents})};
  if (desc.shape != extents) {
    auto const padding = format.padding();
    std::size_t const width = size_of(format.type);
    for (std::size_t at = 0; at < chunk.size; at += width)
      std::memcpy(chunk.data.get() + at, padding.data(), width);
  }
  cpu.decompress({frame, desc}, {chunk.data.get(), desc.dtype, desc.shape, dense_strides(extents)},
                 {});
  if (format.is_big_endian) swap_bytes(chunk.bytes(), format.type);
  return chunk;
}

}  // namespace gapless::detail::hdf5
