// The header's parser and every CPU decoder: whole, for a region, for a preview, in `gather` and in
// `linear`.

#include <cstring>

#include "fuzzing.hpp"

namespace gapless::test {

namespace {

// In both checks the array is not empty, and `whole` is its values, or null if it does not decode.

/// Damage elsewhere need not stop a gather, but one from a sound frame gives the array's rows.
void check_gather(context const& cpu, compressed_array const& frame, bytes const* whole) {
  descriptor const& desc = frame.descriptor();
  std::uint64_t const indices[] = {desc.shape[0] - 1, 0, desc.shape[0] / 2};
  std::vector<std::uint64_t> extents{desc.shape.extents().begin(), desc.shape.extents().end()};
  extents[0] = std::size(indices);
  std::size_t const row_bytes = array_bytes(desc) / desc.shape[0];
  bytes rows(std::size(indices) * row_bytes);
  bool const gathers = is_accepted([&] {
    cpu.gather(frame, {indices, dtype::int64, shape{std::size(indices)}},
               {rows.data(), desc.dtype, shape{extents}}, {});
  });
  if (whole == nullptr) return;
  require(gathers);
  for (std::size_t i = 0; i < std::size(indices); ++i)
    require(std::memcmp(&rows[i * row_bytes], &(*whole)[indices[i] * row_bytes], row_bytes) == 0);
}

/// A fused product reads every tile, so it refuses exactly the frames that do not decode. On the
/// CPU it takes its sums in the same order as a product that decodes first.
void check_linear(context const& cpu, compressed_array const& frame, bytes const* whole) {
  descriptor const& desc = frame.descriptor();
  constexpr std::uint16_t bfloat16_one = 0x3F80;
  std::vector<std::uint16_t> x(desc.shape[1]);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = bfloat16_one + i % 127;
  auto const multiply = [&](compressed_array const& weights, std::vector<std::uint16_t>& y) {
    y.resize(desc.shape[0]);
    return is_accepted([&] {
      cpu.linear({x.data(), desc.dtype, shape{x.size()}}, weights, {},
                 {y.data(), desc.dtype, shape{y.size()}}, {});
    });
  };
  std::vector<std::uint16_t> fused;
  require(multiply(frame, fused) == (whole != nullptr));
  if (whole == nullptr) return;
  std::vector<std::uint16_t> decoded;
  require(multiply(cpu.compress({whole->data(), desc.dtype, desc.shape}, {}, {}), decoded));
  require(fused == decoded);
}

/// Gives the frame the checksum of a reference of zeros. In place and to another array, it must
/// then get the same verdict and the same values.
void check_difference(context const& cpu, bytes& input, descriptor const& desc) {
  bytes reference(array_bytes(desc));
  bytes other(reference.size());
  mutable_array_view const old{reference.data(), desc.dtype, desc.shape};
  bytes const unchanged = cpu.compress(old, desc.options, {}, old).to_bytes();
  std::size_t const header = detail::load<std::uint16_t>(&unchanged[6]);
  std::memcpy(&input[header], &unchanged[header], sizeof(std::uint64_t));
  auto const decode = [&](bytes& values) {
    return is_accepted([&] {
      cpu.decompress({input, desc}, {values.data(), desc.dtype, desc.shape}, {}, {}, 0, old);
    });
  };
  bool const decodes = decode(other);
  require(decode(reference) == decodes && (!decodes || other == reference));
}

}  // namespace

void fuzz(bytes input) {
  reseal(input);
  context const cpu = one_thread();
  compressed_array const frame = cpu.from_bytes(input, {});
  descriptor const& desc = frame.descriptor();
  if (array_bytes(desc) > most_array_bytes) return;
  if (desc.options.codec == codec::difference) return check_difference(cpu, input, desc);

  auto const decode = [&](bytes& values, shape const& extents, region part, unsigned level) {
    values.resize(extents.count() * size_of(desc.dtype));
    return is_accepted(
        [&] { cpu.decompress(frame, {values.data(), desc.dtype, extents}, {}, part, level); });
  };
  bytes whole;
  bytes other;
  bool const decodes = decode(whole, desc.shape, {}, 0);
  if (desc.options.codec == codec::wavelet) {
    unsigned const level = 1 + input.size() / 16 % 4;
    decode(other, shape_at_level(desc.shape, level), {}, level);
  }
  if (desc.shape.rank() == 0) return;
  slice const end[] = {{desc.shape[0] / 3, desc.shape[0]}};
  bool const end_decodes = decode(other, shape_of(end, desc.shape), end, 0);
  require(!decodes || (end_decodes && std::equal(other.rbegin(), other.rend(), whole.rbegin())));

  if (whole.empty()) return;
  bytes const* const values = decodes ? &whole : nullptr;
  bool const is_matrix =
      desc.options.codec == codec::matrix || desc.options.codec == codec::matrix_small;
  if (is_matrix || desc.options.codec == codec::lossless) check_gather(cpu, frame, values);
  if (is_matrix && desc.shape.rank() == 2) check_linear(cpu, frame, values);
}

}  // namespace gapless::test
