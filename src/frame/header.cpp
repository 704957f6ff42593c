#include "frame/header.hpp"

#include <algorithm>
#include <array>
#include <tuple>

#include "core/fail.hpp"

namespace gapless {
namespace detail {

stored_descriptor store_descriptor(descriptor const& what) noexcept {
  stored_descriptor stored{};
  stored.words[0] = static_cast<u64>(what.options.codec) | static_cast<u64>(what.dtype) << 8 |
                    u64{what.shape.rank()} << 16;
  std::ranges::copy(what.shape.extents(), stored.words + 1);
  stored.count = round_up(1 + static_cast<u32>(what.shape.rank()), 2);
  return stored;
}

descriptor parse_descriptor(std::span<u8 const> bytes) {
  if (bytes.size() < chunk_bytes) raise_frame_fault(errc::corrupt);
  descriptor what{static_cast<dtype>(bytes[1]), {}, {static_cast<codec>(bytes[0])}};
  std::ignore = name_of(what.options.codec);  // each throws for a number that it does not know
  std::ignore = name_of(what.dtype);

  std::size_t const rank = bytes[2];
  if (rank > shape::max_rank || 8 * (1 + rank) > bytes.size()) raise_frame_fault(errc::corrupt);
  std::array<u64, shape::max_rank> extents{};
  std::memcpy(extents.data(), bytes.data() + 8, 8 * rank);
  what.shape = shape{std::span{extents.data(), rank}};

  stored_descriptor const again = store_descriptor(what);
  if (bytes.size() != 8 * again.count ||
      std::memcmp(bytes.data(), again.words, bytes.size()) != 0) {
    fail(errc::unsupported_format,
         "the frame's descriptor has fields that this release does not know; upgrade gapless");
  }
  return what;
}

}  // namespace detail

std::string_view name_of(codec method) {
  if (method == codec::lossless) return "lossless";
  detail::fail(errc::unsupported_format, "codec number ", static_cast<int>(method),
               " is unknown to this release; upgrade gapless");
}

std::uint64_t array_bytes(descriptor const& what) {
  return what.shape.count() * size_of(what.dtype);
}

frame_info read_header(std::span<std::byte const> bytes) {
  using namespace detail;
  auto const* const frame = reinterpret_cast<u8 const*>(bytes.data());
  header_facts const facts = inspect_header(serial_warp{}, frame, bytes.size());
  if (facts.fault == errc::unsupported_format) {
    fail(facts.fault, "the frame has format version ", load<u16>(frame + 4),
         " and this release reads version ", frame_version, "; upgrade gapless");
  }
  raise_frame_fault(facts.fault);
  return {parse_descriptor({frame + 8 * first_descriptor_word, frame + facts.header_bytes}),
          facts.frame_bytes};
}

}  // namespace gapless
