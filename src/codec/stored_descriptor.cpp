// A descriptor as 64-bit words: one of codec, dtype, rank, flags and a 32-bit parameter; the
// extents; the words of the codec's options; and zeros up to a multiple of 16 bytes.

#include <algorithm>
#include <array>
#include <tuple>

#include "codec/registry.hpp"
#include "core/fail.hpp"
#include "frame/expansion_limit.hpp"

namespace gapless {
namespace detail {

u32 host_frame::version() const {
  return parse_header(serial_warp{}, bytes.data(), bytes.size()).version;
}

u32 header_bytes_of(descriptor const& desc) { return store_descriptor(desc).header_bytes(); }

stored_descriptor store_descriptor(descriptor const& desc) {
  stored_options const opts = entry_of(desc).options.write(desc.options);
  stored_descriptor stored{};
  stored.words[0] = static_cast<u64>(desc.options.codec) | static_cast<u64>(desc.dtype) << 8 |
                    u64{desc.shape.rank()} << 16 | u64{opts.flags} << 24 |
                    u64{opts.parameter} << 32;
  std::copy_n(opts.words, opts.count,
              std::ranges::copy(desc.shape.extents(), stored.words + 1).out);
  stored.count = round_up(1 + static_cast<u32>(desc.shape.rank()) + opts.count, 2);
  return stored;
}

descriptor parse_descriptor(std::span<u8 const> bytes) {
  if (bytes.size() < vec_bytes) raise_frame_fault(errc::corrupt);
  descriptor desc{static_cast<dtype>(bytes[1]), {}, {static_cast<codec>(bytes[0])}};
  bool const has_no_bound = (bytes[3] & no_bound_flag) != 0;
  option_format const& format =
      (has_no_bound ? entry_of(desc) : entry_of(desc.options.codec)).options;
  std::ignore = name_of(desc.dtype);  // throws for a number that it does not know

  std::size_t const rank = bytes[2];
  if (rank > shape::max_rank || 8 * (1 + rank) > bytes.size()) raise_frame_fault(errc::corrupt);
  std::array<u64, shape::max_rank> extents{};
  std::memcpy(extents.data(), bytes.data() + 8, 8 * rank);
  desc.shape = shape{std::span{extents.data(), rank}};
  stored_options opts{bytes[3], load<u32>(&bytes[4]), 0, {}};
  std::span<u8 const> const rest = bytes.subspan(8 * (1 + rank));
  std::memcpy(opts.words, rest.data(), min(rest.size(), sizeof opts.words));
  format.read(opts, desc.options);

  stored_descriptor const again = store_descriptor(desc);
  if (bytes.size() != 8 * again.count ||
      std::memcmp(bytes.data(), again.words, bytes.size()) != 0) {
    fail(errc::unsupported_format,
         "the frame's descriptor has fields that this release does not know; upgrade gapless");
  }
  try {
    check_options(desc.options, desc.dtype);
  } catch (error const& problem) {
    fail(errc::corrupt, "the frame's descriptor is unsound: ", problem.what());
  }
  return desc;
}

}  // namespace detail

frame_info read_header(std::span<std::byte const> bytes, array_limit max_array_bytes) {
  using namespace detail;
  auto const* const frame = reinterpret_cast<u8 const*>(bytes.data());
  parsed_header const header = parse_header(serial_warp{}, frame, bytes.size());
  if (header.fault == errc::unsupported_format) {
    fail(header.fault, "the frame has format version ", header.version,
         " and this release reads up to version ", latest_frame_version, "; upgrade gapless");
  }
  raise_frame_fault(header.fault);
  descriptor const desc =
      parse_descriptor({frame + 8 * first_descriptor_word, frame + header.header_bytes});
  check_expansion_limit(desc, header.frame_bytes, max_array_bytes);
  return {desc, header.frame_bytes};
}

}  // namespace gapless
