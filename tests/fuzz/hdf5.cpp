// The HDF5 filter's parameters, and the decoding and encoding of a chunk under them.
//
//   input := frame     as long as its header says
//            changes   words that are XORed into the parameters that suit that frame
//
// So any golden frame is a seed, and an input with no readable header is the parameters themselves.

#include "codec/options.hpp"
#include "fuzzing.hpp"
#include "hdf5/chunks.hpp"

namespace gapless::test {
namespace {

using namespace detail::hdf5;
using detail::u32;

/// Encoding is slow under the sanitizers, and the codecs have a fuzzer of their own.
constexpr std::uint64_t most_chunk_bytes = 4096;

/// The chunk is one longer than the frame on its last axis, so that it has padding.
std::vector<u32> words_that_suit(descriptor const& desc) {
  std::vector<std::uint64_t> extents{desc.shape.extents().begin(), desc.shape.extents().end()};
  if (!extents.empty()) ++extents.back();
  return words_of({{desc.options}, chunk_format{desc.dtype, shape{extents}}});
}

/// What was read can be written again, as HDF5 does when a part of a chunk changes.
void check_rewriting(filter_parameters const& parameters, std::span<std::byte const> chunk) {
  malloc_bytes const frame = encode_chunk(parameters, chunk);
  require(frame.capacity >= chunk.size());
  require(is_accepted([&] {
    malloc_bytes const again = decode_chunk(parameters, frame.bytes());
    bool const is_bounded =
        detail::given_bound(parameters.settings.opts) && !parameters.settings.is_bound_spent;
    require(is_bounded ? again.size == chunk.size() : std::ranges::equal(again.bytes(), chunk));
  }));
}

}  // namespace

void fuzz(bytes input) {
  std::span<std::byte> frame = frame_at_start_of(input);
  reseal(frame);
  std::vector<u32> words;
  descriptor desc;
  if (!is_accepted([&] { words = words_that_suit(desc = read_header(frame).descriptor); }))
    frame = {};
  std::span const changes = std::span{input}.subspan(frame.size());
  words.resize(std::max(words.size(), changes.size() / sizeof(u32)));
  for (std::size_t i = 0; i < changes.size() / sizeof(u32); ++i)
    words[i] ^= detail::load<u32>(&changes[sizeof(u32) * i]);

  filter_parameters const parameters = parse_parameters(words);
  std::vector<u32> const stored = words_of(parameters);
  require(is_accepted([&] { require(words_of(parse_parameters(stored)) == stored); }));

  chunk_format const format = parameters.chunks.value_or(chunk_format{});
  std::uint64_t const chunk_bytes = array_bytes({format.type, format.extents});
  if (std::max(chunk_bytes, array_bytes(desc)) > most_chunk_bytes) return;
  if (frame.empty()) {
    if (format.extents.rank() != 0) input.resize(chunk_bytes);
    return check_rewriting(parameters, input);
  }
  malloc_bytes const chunk = decode_chunk(parameters, frame);
  require(format.extents.rank() == 0 || chunk.size == chunk_bytes);
  check_rewriting(parameters, chunk.bytes());
}

}  // namespace gapless::test
