#include <numeric>
#include <vector>

#include "codec/bounded/join.hpp"
#include "core/system.hpp"
#include "frame/claim.hpp"
#include "frame/options.hpp"
#include "gapless/file.hpp"

namespace gapless {

using namespace detail;

namespace {

/// Compressing under a bound a second time would add to the error, so this keeps every bit.
compressed_array recompressed(file_reader const& reader) {
  descriptor const& whole = reader.descriptor();
  context const host{device::cpu()};
  buffer const values = host.allocate(array_bytes(whole), {});
  for (std::size_t i = 0; i < reader.frame_count(); ++i) {
    compressed_array const part = reader.read_frame(i);
    host.decompress(
        part, {values.data() + reader.array_offset(i), whole.dtype, part.descriptor().shape}, {});
  }
  options const how = is_bounded(whole.options.codec) ? options{} : whole.options;
  if (!reader.order().is_fortran)
    return host.compress({values.data(), whole.dtype, whole.shape}, how, {});

  std::vector<u64> const extents(whole.shape.extents().rbegin(), whole.shape.extents().rend());
  std::vector<i64> strides(extents.size());
  std::exclusive_scan(extents.begin(), extents.end(), strides.begin(), i64{1}, std::multiplies{});
  return host.compress({values.data(), whole.dtype, shape{extents}, strides}, how, {});
}

std::vector<std::byte> joined(file_reader const& reader) {
  std::vector<compressed_array> parts;
  parts.reserve(reader.frame_count());
  while (parts.size() < reader.frame_count()) parts.push_back(reader.read_frame(parts.size()));
  return bounded::join_frames(reader.descriptor(), parts);
}

}  // namespace

compressed_array load(context const& where, std::filesystem::path const& path, stream_ref stream) {
  file_reader const reader{path};
  check_claim(reader.descriptor(), input_file{path}.size());
  if (reader.order().is_fortran) return where.compact(recompressed(reader), stream);
  if (reader.frame_count() == 1) {
    compressed_array const only = reader.read_frame(0);
    if (only.descriptor() == reader.descriptor()) return where.compact(only, stream);
  }
  if (codec const method = reader.descriptor().options.codec;
      method == codec::lorenzo || method == codec::cosine) {
    if (auto const frame = joined(reader); !frame.empty()) return where.from_bytes(frame, stream);
  }
  return where.compact(recompressed(reader), stream);
}

}  // namespace gapless
