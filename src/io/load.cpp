#include <numeric>
#include <vector>

#include "api/frame_state.hpp"
#include "codec/registry.hpp"
#include "core/fail.hpp"
#include "core/system.hpp"
#include "core/tracing.hpp"
#include "frame/expansion_limit.hpp"
#include "gapless/file.hpp"

namespace gapless {

using namespace detail;

namespace {

/// `values` as the file's own array, whose axes are in reverse if it is in Fortran order.
compressed_array compress_as_in_file(file_reader const& reader, std::byte const* values,
                                     options const& opts) {
  descriptor const& whole = reader.descriptor();
  context const host{device::cpu()};
  if (!reader.order().is_fortran)
    return host.compress({values, whole.dtype, whole.shape}, opts, {});

  std::vector<u64> const extents(whole.shape.extents().rbegin(), whole.shape.extents().rend());
  std::vector<i64> strides(extents.size());
  std::exclusive_scan(extents.begin(), extents.end(), strides.begin(), i64{1}, std::multiplies{});
  return host.compress({values, whole.dtype, shape{extents}, strides}, opts, {});
}

/// Compressing under a bound a second time would add to the error, so this keeps every bit.
compressed_array recompressed(file_reader const& reader) {
  descriptor const& whole = reader.descriptor();
  bool const has_bound = entry_of(whole).options.takes_bound;
  char const* const fallback =
      has_bound ? "the file's frames cannot be joined, so its values go into a lossless one"
                : nullptr;
  allow_fallback("load", fallback);
  traced const trace_scope{"load", "cpu", array_bytes(whole), reader.frame_count(), {}, fallback};

  context const host{device::cpu()};
  buffer const values = host.allocate(array_bytes(whole), {});
  double bound = 0;
  for (std::size_t i = 0; i < reader.frame_count(); ++i) {
    compressed_array const part = reader.read_frame(i);
    bound = max(bound, part.wait_for_bound());
    host.decompress(
        part, {values.data() + reader.array_offset(i), whole.dtype, part.descriptor().shape}, {});
  }
  compressed_array frame =
      compress_as_in_file(reader, values.data(), has_bound ? options{} : whole.options);
  frame_state::of(frame).inherited_bound = bound;
  return frame;
}

/// The file's frames as one frame. Empty if they cannot be joined without decoding them.
std::vector<std::byte> joined(file_reader const& reader) {
  auto* const join = entry_of(reader.descriptor()).join;
  if (join == nullptr) return {};
  std::vector<compressed_array> frames;
  std::vector<host_frame> parts;
  for (std::size_t i = 0; i < reader.frame_count(); ++i) {
    compressed_array const& frame = frames.emplace_back(reader.read_frame(i));
    parts.push_back({frame.descriptor(),
                     {reinterpret_cast<u8 const*>(frame.frame().data()), frame.wait_for_size()}});
  }
  return join(reader.descriptor(), parts);
}

}  // namespace

compressed_array load(context const& ctx, std::filesystem::path const& path, stream_ref stream,
                      array_limit max_array_bytes) {
  file_reader const reader{path, max_array_bytes};
  if (reader.kind() == file_kind::records) {
    fail(errc::invalid_argument, "'", path.string(),
         "' holds a file of records, such as SEG-Y, and not one array; restore it with "
         "`gapless decompress`, or add `-o NAME.npy` for its values alone");
  }
  check_expansion_limit(reader.descriptor(), input_file{path}.size(), max_array_bytes);
  if (reader.order().is_fortran) return ctx.compact(recompressed(reader), stream);
  if (reader.frame_count() == 1) {
    compressed_array const only = reader.read_frame(0);
    if (only.descriptor() == reader.descriptor()) return ctx.compact(only, stream);
  }
  if (auto const frame = joined(reader); !frame.empty())
    return ctx.from_bytes(frame, stream, array_bytes(reader.descriptor()));
  return ctx.compact(recompressed(reader), stream);
}

}  // namespace gapless
