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
namespace {

u32 words_before_padding(std::size_t rank, option_format const& format) {
  return 1 + static_cast<u32>(rank) + format.words;
}

}  // namespace

u32 header_bytes_of(descriptor const& desc) {
  return 8 * (first_descriptor_word +
              round_up(words_before_padding(desc.shape.rank(), entry_of(desc).options), 2));
}

stored_descriptor store_descriptor(descriptor const& desc) {
  option_format const& format = entry_of(desc).options;
  stored_options const opts = format.write(desc.options);
  stored_descriptor stored{};
  stored.words[0] = static_cast<u64>(desc.options.codec) | static_cast<u64>(desc.dtype) << 8 |
                    u64{desc.shape.rank()} << 16 | u64{opts.flags} << 24 |
                    u64{opts.parameter} << 32;
  std::copy_n(opts.words, format.words,
              std::ranges::copy(desc.shape.extents(), stored.words + 1).out);
  stored.count = round_up(words_before_padding(desc.shape.rank(), format), 2);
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
  if (rank > shape::max_rank || 8 * words_before_padding(rank, format) > bytes.size())
    raise_frame_fault(errc::corrupt);
  std::array<u64, shape::max_rank> extents{};
  std::memcpy(extents.data(), bytes.data() + 8, 8 * rank);
  desc.shape = shape{std::span{extents.data(), rank}};
  stored_options opts{bytes[3], load<u32>(&bytes[4]), {}};
  std::memcpy(opts.words, bytes.data() + 8 * (1 + rank), 8 * format.words);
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
    fail(header.fault, "the frame has format version ", load<u16>(frame + 4),
         " and this release reads version ", frame_version, "; upgrade gapless");
  }
  raise_frame_fault(header.fault);
  descriptor const desc =
      parse_descriptor({frame + 8 * first_descriptor_word, frame + header.header_bytes});
  check_expansion_limit(desc, header.frame_bytes, max_array_bytes);
  return {desc, header.frame_bytes};
}

}  // namespace gapless
