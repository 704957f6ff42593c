// The header's parser and every CPU decoder: whole, for a region, for a preview, against a
// reference, and in `gather`, `linear` and `linear_experts`.

#include <cstring>
#include <random>

#include "fuzzing.hpp"

namespace gapless::test {

namespace {

/// A frame's values, or nothing if it does not decode.
using decoded = std::optional<bytes>;

decoded decode(frame_view const& frame, region part, unsigned level,
               optional_reference const& reference) {
  descriptor const& desc = frame.descriptor;
  shape const extents = shape_of(part, shape_at_level(desc.shape, level));
  bytes values(extents.count() * size_of(desc.dtype));
  bool const decodes = is_accepted([&] {
    one_thread().decompress(frame, {values.data(), desc.dtype, extents}, {}, part, level,
                            reference);
  });
  return decodes ? decoded{std::move(values)} : std::nullopt;
}

/// The values of `box`, cut from those of the whole array.
bytes cut(bytes const& whole, shape const& extents, region box) {
  shape const sides = shape_of(box, extents);
  std::size_t const width = whole.size() / extents.count();
  bytes values(sides.count() * width);
  for (std::size_t i = 0; i < sides.count(); ++i) {
    std::size_t at = 0;
    for (std::size_t axis = box.size(), rest = i, stride = width; axis-- > 0;) {
      at += (box[axis].start + rest % sides[axis] * box[axis].step) * stride;
      rest /= sides[axis];
      stride *= extents[axis];
    }
    std::memcpy(&values[i * width], &whole[at], width);
  }
  return values;
}

/// Decodes the whole array at `level`, and a box that the frame's checksum picks. Damage elsewhere
/// need not stop the box, but one from a sound frame holds the array's values.
decoded check_region(frame_view const& frame, unsigned level,
                     optional_reference const& reference = {}) {
  decoded whole = decode(frame, {}, level, reference);
  shape const extents = shape_at_level(frame.descriptor.shape, level);
  if (extents.rank() == 0 || extents.count() == 0) return whole;
  std::minstd_rand pick{detail::load<std::uint32_t>(&frame.bytes[8 * detail::body_checksum_word])};
  std::vector<slice> box;
  for (std::uint64_t const extent : extents.extents()) {
    std::uint64_t const start = pick() % extent;
    box.push_back({start, start + 1 + pick() % (extent - start), pick() % 4 == 0 ? 3U : 1U});
  }
  decoded const part = decode(frame, box, level, reference);
  require(!whole || part == cut(*whole, extents, box));
  return whole;
}

/// Gives the frame the checksum of a reference of zeros. In place and to another array, it must
/// then get the same verdict and the same values.
void check_difference(bytes& input, descriptor const& desc) {
  bytes reference(array_bytes(desc));
  mutable_array_view const old{reference.data(), desc.dtype, desc.shape};
  bytes const unchanged = one_thread().compress(old, desc.options, {}, old).to_bytes();
  std::size_t const header = detail::load<std::uint16_t>(&unchanged[6]);
  std::memcpy(&input[header], &unchanged[header], sizeof(std::uint64_t));
  decoded const whole = check_region({input, desc}, 0, old);
  bool const updates =
      is_accepted([&] { one_thread().decompress({input, desc}, old, {}, {}, 0, old); });
  require(updates == whole.has_value() && (!updates || whole == reference));
}

// In the checks below the array is not empty.

/// The last, the first and the middle part along the first axis.
std::array<std::uint64_t, 3> some_indices(shape const& extents) {
  return {extents[0] - 1, 0, extents[0] / 2};
}

/// Damage elsewhere need not stop a gather, but one from a sound frame gives the array's rows.
void check_gather(frame_view const& frame, decoded const& whole) {
  descriptor const& desc = frame.descriptor;
  auto const indices = some_indices(desc.shape);
  std::vector<std::uint64_t> extents{desc.shape.extents().begin(), desc.shape.extents().end()};
  extents[0] = indices.size();
  std::size_t const row_bytes = array_bytes(desc) / desc.shape[0];
  bytes rows(indices.size() * row_bytes);
  bool const gathers = is_accepted([&] {
    one_thread().gather(frame, {indices.data(), dtype::int64, shape{indices.size()}},
                        {rows.data(), desc.dtype, shape{extents}}, {});
  });
  if (!whole) return;
  require(gathers);
  for (std::size_t i = 0; i < indices.size(); ++i)
    require(std::memcmp(&rows[i * row_bytes], &(*whole)[indices[i] * row_bytes], row_bytes) == 0);
}

/// Three rows times a matrix, with a bias, or times three matrices of a stack.
decoded multiply(frame_view const& weights) {
  shape const& extents = weights.descriptor.shape;
  auto const experts = some_indices(extents);
  std::uint64_t const n = extents[extents.rank() - 2];
  std::uint64_t const k = extents[extents.rank() - 1];
  constexpr std::uint16_t bfloat16_one = 0x3F80;
  std::vector<std::uint16_t> numbers(std::max(experts.size() * k, n));
  for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = bfloat16_one + i % 127;
  bytes product(experts.size() * n * sizeof(std::uint16_t));

  array_view const x{numbers.data(), dtype::bfloat16, {experts.size(), k}};
  mutable_array_view const y{product.data(), dtype::bfloat16, {experts.size(), n}};
  bool const multiplies = is_accepted([&] {
    if (extents.rank() == 2) {
      one_thread().linear(x, weights, array_view{numbers.data(), x.dtype, shape{n}}, y, {});
    } else {
      one_thread().linear_experts(x, weights, {experts.data(), dtype::int64, shape{experts.size()}},
                                  y, {});
    }
  });
  return multiplies ? decoded{std::move(product)} : std::nullopt;
}

/// `linear` reads every tile, so it refuses exactly the frames that do not decode. On the CPU, a
/// fused product takes its sums in the same order as one that decodes first.
void check_product(frame_view const& frame, decoded const& whole) {
  descriptor const& desc = frame.descriptor;
  decoded const fused = multiply(frame);
  if (!whole) return require(!fused || desc.shape.rank() == 3);
  array_view const weights{whole->data(), desc.dtype, desc.shape};
  bytes const lossless = one_thread().compress(weights, {}, {}).to_bytes();
  require(fused && fused == multiply({lossless, describe(weights)}));
}

}  // namespace

void fuzz(bytes input) {
  reseal(input);
  descriptor const desc = one_thread().from_bytes(input, {}).descriptor();
  if (array_bytes(desc) > most_array_bytes) return;
  codec const method = desc.options.codec;
  if (method == codec::difference) return check_difference(input, desc);

  frame_view const frame{input, desc};
  decoded const whole = check_region(frame, 0);
  if (method == codec::wavelet) check_region(frame, 1 + input.size() / 16 % 4);
  if (desc.shape.rank() == 0 || desc.shape.count() == 0) return;

  bool const is_matrix = method == codec::matrix || method == codec::matrix_small;
  if (is_matrix || method == codec::lossless) check_gather(frame, whole);
  if (is_matrix && (desc.shape.rank() == 2 || desc.shape.rank() == 3)) check_product(frame, whole);
}

}  // namespace gapless::test
