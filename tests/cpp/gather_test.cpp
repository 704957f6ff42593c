// The calls that pick parts of a frame by indices on the device: `gather` and `linear_experts`.

#include "gapless/gapless.h"
#include "support/products.hpp"

namespace gapless::test {
namespace {

using std::uint64_t;

class Gather : public WithWeights {
 protected:
  template <class Index>
  [[nodiscard]] bytes gathered(compressed_array const& frame,
                               std::vector<Index> const& indices) const {
    descriptor const& desc = frame.descriptor();
    std::vector<uint64_t> extents{desc.shape.extents().begin(), desc.shape.extents().end()};
    extents.front() = indices.size();
    auto const index_bytes = std::as_bytes(std::span{indices});
    fenced const wanted = put({index_bytes.begin(), index_bytes.end()});
    fenced const out = garbage(array_bytes({desc.dtype, shape{extents}}),
                               size_of(desc.dtype) * (indices.size() % 2));
    ctx().gather(
        frame,
        {wanted.span().data(), sizeof(Index) == 8 ? dtype::int64 : dtype::int32, {indices.size()}},
        {out.span().data(), desc.dtype, shape{extents}}, stream());
    ctx().check(stream());
    return out.read();
  }
};
GAPLESS_ON_EVERY_DEVICE(Gather);

TEST_P(Gather, GivesTheRowsThatItsIndicesPick) {
  std::mt19937_64 random{4};
  for (codec const method : {codec::lossless, codec::matrix, codec::matrix_small}) {
    for (shape const& extents : {shape{1000}, shape{50, 3}, shape{333, 200}, shape{35, 4099},
                                 shape{32, 4096}, shape{5, 37, 130}, shape{3, 2, 16, 64}}) {
      field const w = make_weights("mixed", extents, method);
      compressed_array const frame = frame_of(w);
      std::size_t const row_bytes = w.values.size() / extents[0];
      std::vector<std::int64_t> indices{0, static_cast<std::int64_t>(extents[0]) - 1, 0};
      while (indices.size() < 20 + extents[0] % 2)
        indices.push_back(static_cast<std::int64_t>(random() % extents[0]));
      bytes expected;
      for (std::int64_t const index : indices)
        expected.insert(expected.end(), &w.values[index * row_bytes],
                        &w.values[index * row_bytes] + row_bytes);
      EXPECT_TRUE(same_bytes(gathered(frame, indices), expected)) << w;
      EXPECT_TRUE(same_bytes(
          gathered(frame, std::vector<std::int32_t>(indices.begin(), indices.end())), expected))
          << w;
    }
  }
}

TEST_P(Gather, RefusesAnIndexOutOfRangeAndACodecThatCannot) {
  for (codec const method : {codec::lossless, codec::matrix}) {
    compressed_array const frame = frame_of(make_weights("trained", {40, 64}, method));
    for (std::int32_t const index : {-1, 40, INT32_MIN})
      EXPECT_THAT([&] { std::ignore = gathered(frame, std::vector{3, index}); },
                  Fails(errc::invalid_argument, "index"));
    EXPECT_TRUE(gathered(frame, std::vector<std::int32_t>{}).empty());
  }
  compressed_array const bounded =
      frame_of(make_field("smooth", {dtype::float32, {9, 9}, {codec::cosine, 0.1}}));
  EXPECT_THAT([&] { std::ignore = gathered(bounded, std::vector{0}); },
              Fails(errc::invalid_argument, "lossless, matrix or matrix_small"));
}

TEST_P(Gather, AndLinearWorkFromC) {
  field const w = make_weights("trained", {32, 64}, codec::matrix);
  fenced const frame = put(reference_frame(w));
  fenced const index = put(bytes{std::byte{5}, {}, {}, {}});
  fenced const row = garbage(128);
  fenced const y = garbage(64);
  uint64_t const extents[] = {32, 64};
  gapless_call const call{GetParam() ? 0 : GAPLESS_CPU, GAPLESS_BLOCKING, nullptr};
  gapless_options const opts{GAPLESS_MATRIX, 0, 0, 0, 0, {}};
  gapless_array const weights{nullptr, GAPLESS_BFLOAT16, 2, extents, nullptr};
  gapless_array const indices{index.span().data(), GAPLESS_INT32, 0, nullptr, nullptr};
  gapless_array const x{row.span().data(), GAPLESS_BFLOAT16, 1, &extents[1], nullptr};
  gapless_array const out{y.span().data(), GAPLESS_BFLOAT16, 1, &extents[0], nullptr};
  ASSERT_EQ(gapless_gather(&call, frame.span().data(), frame.span().size(), &opts, &weights,
                           &indices, &x),
            0)
      << gapless_last_error();
  ASSERT_EQ(gapless_linear(&call, &x, frame.span().data(), frame.span().size(), &opts, &weights,
                           nullptr, &out),
            0)
      << gapless_last_error();
  field const fifth{{dtype::bfloat16, {64}}, {&w.values[5 * 128], &w.values[6 * 128]}, "row"};
  EXPECT_TRUE(is_the_product({{dtype::bfloat16, {32}}, y.read(), "product"}, fifth, w, nullptr));

  // As two experts of 16 rows, the second gives the second half of that product.
  field const halves{{dtype::bfloat16, {2, 16, 64}, w.desc.options}, w.values, "halves"};
  fenced const stacked = put(reference_frame(halves));
  fenced const half = garbage(32);
  index.write(bytes{std::byte{1}, {}, {}, {}});
  uint64_t const stack_extents[] = {2, 16, 64};
  gapless_array const stack{nullptr, GAPLESS_BFLOAT16, 3, stack_extents, nullptr};
  gapless_array const half_out{half.span().data(), GAPLESS_BFLOAT16, 1, &stack_extents[1], nullptr};
  ASSERT_EQ(gapless_linear_experts(&call, &x, stacked.span().data(), stacked.span().size(), &opts,
                                   &stack, &indices, &half_out),
            0)
      << gapless_last_error();
  bytes const whole = y.read();
  EXPECT_TRUE(same_bytes(half.read(), {whole.begin() + 32, whole.end()}));
}

class Experts : public WithWeights {
 protected:
  /// The indices lie `step` apart.
  [[nodiscard]] bytes routed(field const& x, compressed_array const& w,
                             std::vector<std::int64_t> const& experts,
                             std::int64_t step = 1) const {
    std::vector<std::int64_t> spread(experts.size() * step, -1);
    for (std::size_t i = 0; i < experts.size(); ++i) spread[i * step] = experts[i];
    auto const index_bytes = std::as_bytes(std::span{spread});
    fenced const picked = put({index_bytes.begin(), index_bytes.end()});
    fenced const input = put(x.values);
    shape const extents{x.desc.shape[0], w.descriptor().shape[1]};
    fenced const out = garbage(2 * extents.count());
    ctx().linear_experts(x.in(input), w,
                         {picked.span().data(), dtype::int64, {experts.size()}, {&step, 1}},
                         {out.span().data(), dtype::bfloat16, extents}, stream());
    ctx().check(stream());
    return out.read();
  }

  void expect_products(codec method, std::string_view route) const {
    auto const part = [](bytes const& whole, uint64_t index, shape const& extents) {
      auto const* const first = &whole[2 * index * extents.count()];
      return field{{dtype::bfloat16, extents}, {first, first + 2 * extents.count()}, "part"};
    };
    std::mt19937_64 random{9};
    for (auto const& [extents, tokens] : {std::pair{shape{1, 16, 64}, 1U},
                                          {shape{5, 37, 330}, 8U},
                                          {shape{3, 600, 1152}, 3U},
                                          {shape{7, 48, 192}, 150U}}) {
      field const w = make_weights("mixed", extents, method);
      field const x = activations({tokens, extents[2]});
      std::vector<std::int64_t> experts{static_cast<std::int64_t>(extents[0]) - 1};
      while (experts.size() < tokens)
        experts.push_back(static_cast<std::int64_t>(random() % extents[0]));
      compressed_array const frame = frame_of(w);
      bytes y;
      EXPECT_EQ(traced_linear([&] { y = routed(x, frame, experts); }).route, route);
      for (uint64_t token = 0; token < tokens; ++token) {
        EXPECT_TRUE(
            is_the_product(part(y, token, {extents[1]}), part(x.values, token, {extents[2]}),
                           part(w.values, experts[token], {extents[1], extents[2]}), nullptr))
            << w << ", token " << token;
      }
      EXPECT_TRUE(same_bytes(routed(x, frame, experts, 3), y));
    }
  }
};
GAPLESS_ON_EVERY_DEVICE(Experts);

TEST_P(Experts, EachTokenIsMultipliedByTheMatrixThatItPicks) {
  for (codec const method : {codec::matrix, codec::matrix_small}) expect_products(method, "fused");
}

TEST_P(Experts, TheMatricesOfAnotherCodecAreDecodedFirst) {
  expect_products(codec::lossless, "decoded");
}

TEST_P(Experts, MoreTokensThanAGridHasLayersEachGetTheirOwn) {
  compressed_array const w = frame_of(make_weights("trained", {2, 1, 8}, codec::matrix));
  field const x = activations({65'540, 8});
  std::vector<std::int64_t> experts(65'540);
  experts.back() = 1;
  bytes const y = routed(x, w, experts);
  field const last{{dtype::bfloat16, {2, 8}}, {x.values.end() - 32, x.values.end()}, "tokens"};
  EXPECT_TRUE(same_bytes(routed(last, w, {0, 1}), {y.end() - 4, y.end()}));
}

TEST_P(Experts, AnIndexOutOfRangeOrAWrongShapeIsAnError) {
  field const x = activations({2, 100});
  for (codec const method : {codec::matrix, codec::lossless}) {
    compressed_array const w = frame_of(make_weights("trained", {4, 40, 100}, method));
    for (std::int64_t const index : {-1L, 4L, 1L << 32})
      EXPECT_THAT([&] { std::ignore = routed(x, w, {1, index}); },
                  Fails(errc::invalid_argument, "index"));
    EXPECT_THAT([&] { std::ignore = routed(x, w, {1}); },
                Fails(errc::invalid_argument, "one index for each row"));
  }
  compressed_array const single = frame_of(make_weights("trained", {40, 100}, codec::matrix));
  EXPECT_THAT([&] { std::ignore = routed(x, single, {0, 0}); },
              Fails(errc::invalid_argument, "a stack of matrices"));
}

}  // namespace
}  // namespace gapless::test
