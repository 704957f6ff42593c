// `linear`: products that decode the weights as they multiply.

#include <cmath>
#include <cstring>
#include <numeric>

#include "codec/matrix/product_shape.hpp"
#include "support/products.hpp"

#if GAPLESS_WITH_CUDA
#include "support/no_stall.hpp"
#endif

namespace gapless::test {
namespace {

using std::uint64_t;

class Linear : public WithWeights {};
GAPLESS_ON_EVERY_DEVICE(Linear);

TEST_P(Linear, MatchesFloat64AtAwkwardShapesAndTokenCounts) {
  uint64_t const token_counts[] = {1, 3, 8, 9, 16, 17, 32, 33, 64, 65, 128};
  std::size_t round = 0;
  for (shape const& extents :
       {shape{1, 1}, shape{16, 64}, shape{15, 63}, shape{17, 65}, shape{33, 200}, shape{70, 576},
        shape{129, 1099}, shape{48, 4160}, shape{3001, 130}}) {
    for (codec const method : matrix_codecs) {
      field const w = make_weights(round % 3 == 0 ? "mixed" : "trained", extents, method);
      field const bias = activations({extents[0]});
      compressed_array const frame = frame_of(w);
      for (int i = 0; i < (GetParam() ? 11 : 2); ++i) {
        field const x = activations({token_counts[++round % 11], extents[1]});
        field const* const added = round % 2 == 0 ? &bias : nullptr;
        EXPECT_TRUE(is_the_product(product(x, frame, added), x, w, added));
      }
    }
  }
}

TEST_P(Linear, AMatrixOfMorePanelsThanTheGpuHasRoomForIsRightAndRepeats) {
  for (codec const method : matrix_codecs) {
    field const w = make_weights("mixed", {GetParam() ? 50'011U : 211U, 200}, method);
    compressed_array const frame = frame_of(w);
    for (uint64_t const tokens : {1, 12, 33}) {
      field const x = activations({tokens, 200});
      field const y = product(x, frame);
      EXPECT_TRUE(is_the_product(y, x, w, nullptr));
      EXPECT_TRUE(same_bytes(product(x, frame).values, y.values));
    }
  }
}

TEST_P(Linear, InfinitiesAndNansSpreadAsWithPlainWeights) {
  for (codec const method : matrix_codecs) {
    for (char const* const kind : {"trained", "specials"}) {
      field const w = make_weights(kind, {50, 328}, method);
      field x = activations({5, 328});
      set_bits(x, 328 + 7, 0x7F80);
      set_bits(x, 3 * 328, 0x7FC0);  // what lies just past the margin of the token before
      EXPECT_TRUE(is_the_product(product(x, frame_of(w)), x, w, nullptr));
    }
  }
}

TEST_P(Linear, AnythingElseIsDecodedFirstAndTheTraceSaysSo) {
  auto const route_for = [&](field const& w, uint64_t tokens) {
    field const x = activations({tokens, w.desc.shape[1]}, w.desc.dtype);
    field const bias = activations({w.desc.shape[0]}, w.desc.dtype);
    compressed_array const frame = frame_of(w);
    field y;
    trace_event const event = traced_linear([&] { y = product(x, frame, &bias); });
    EXPECT_TRUE(is_the_product(y, x, w, &bias, GetParam() && event.route == "decoded"));
    EXPECT_EQ(event.fallback.empty(), event.route == "fused");
    return std::string{event.route};
  };
  field const w = make_weights("trained", {40, 136}, codec::matrix);
  EXPECT_EQ(route_for(w, 128), "fused");
  EXPECT_EQ(route_for(w, 129), GetParam() ? "decoded" : "fused");
  EXPECT_EQ(route_for(make_weights("trained", {7, 0}, codec::matrix), 3), "decoded");
  for (dtype const type : float_dtypes)
    EXPECT_EQ(route_for(make_field("noise", {type, {21, 75}}), 4), "decoded");
}

TEST_P(Linear, TakesAnyLayoutOfItsArrays) {
  field const w = make_weights("trained", {24, 72}, codec::matrix_small);
  field const x = activations({6, 72});
  field const bias = activations({24});
  field const expected = product(x, frame_of(w), &bias);
  fenced const frame = put(frame_of(w).to_bytes(), 5);

  struct layout {
    std::int64_t step;  ///< Between values.
    std::int64_t gap;   ///< After each row.
  };
  for (auto const [step, gap] : {layout{1, 8}, layout{1, 3}, layout{2, 0}}) {
    auto const spread = [&](field const& dense, std::size_t length) {
      bytes wide;
      for (std::size_t at = 0; at < dense.values.size(); at += 2) {
        wide.insert(wide.end(), &dense.values[at], &dense.values[at] + 2);
        wide.resize(wide.size() + 2 * (step - 1 + ((at / 2 + 1) % length == 0 ? gap : 0)),
                    std::byte{0xFF});
      }
      return wide;
    };
    std::int64_t const x_strides[] = {3 * (72 * step + gap), 72 * step + gap, step};
    std::int64_t const y_strides[] = {3 * (24 * step + gap), 24 * step + gap, step};
    fenced const input = put(spread(x, 72));
    fenced const added = put(spread(bias, 24));
    fenced const out = put(bytes(spread(expected, 24).size(), std::byte{0xFF}));
    ctx().linear({input.span().data(), dtype::bfloat16, {2, 3, 72}, x_strides},
                 {frame.span(), w.desc},
                 array_view{added.span().data(), dtype::bfloat16, {24}, {&step, 1}},
                 {out.span().data(), dtype::bfloat16, {2, 3, 24}, y_strides}, stream());
    ctx().check(stream());
    EXPECT_TRUE(same_bytes(out.read(), spread(expected, 24))) << step << " " << gap;
  }
}

TEST_P(Linear, AWrongCallNamesItsCause) {
  compressed_array const w = frame_of(make_weights("trained", {16, 64}, codec::matrix));
  fenced const memory = garbage(4096);
  auto const array = [&](std::size_t at, shape const& extents, dtype type = dtype::bfloat16) {
    return mutable_array_view{&memory.span()[at], type, extents};
  };
  auto const call = [&](array_view const& x, std::optional<array_view> const& bias,
                        mutable_array_view const& out) {
    return [=, this] { ctx().linear(x, w, bias, out, stream()); };
  };
  constexpr errc wrong = errc::invalid_argument;
  EXPECT_THAT(call(array(0, {2, 63}), {}, array(2048, {2, 16})),
              Fails(wrong, "x is bfloat16 (2, 63)"));
  EXPECT_THAT(call(array(0, {}), {}, array(2048, {})), Fails(wrong, "x is bfloat16 ()"));
  EXPECT_THAT(call(array(0, {2, 64}, dtype::float16), {}, array(2048, {2, 16})),
              Fails(wrong, "their dtype"));
  EXPECT_THAT(call(array(0, {2, 64}), {}, array(2048, {3, 16})), Fails(wrong, "out is"));
  EXPECT_THAT(call(array(0, {2, 64}), array(1024, {15}), array(2048, {2, 16})),
              Fails(wrong, "the bias is"));
  EXPECT_THAT(call(array(0, {2, 64}), {}, array(128, {2, 16})), Fails(wrong, "out overlaps x"));
  EXPECT_EQ(verdict(call(array(0, {0, 64}), {}, array(2048, {0, 16}))), errc::ok);
}

TEST_P(Linear, ADamagedFrameGetsTheVerdictThatDecodingGivesIt) {
  std::mt19937_64 random{3};
  for (codec const method : matrix_codecs) {
    field const w = make_weights("mixed", {67, 330}, method);
    bytes const valid = reference_frame(w);
    field const x = activations({9, 330});
    fenced const input = put(x.values);
    fenced const y = garbage(9 * 67 * 2);
    fenced const decoded = garbage(w.values.size());
    int refused = 0;
    for (int round = 0; round < 150; ++round) {
      fenced const frame = put(damaged_matrix_frame(valid, w.desc, random));
      frame_view const view{frame.span(), w.desc};
      errc const expected = verdict([&] { ctx().decompress(view, w.in(decoded), stream()); });
      EXPECT_EQ(verdict([&] {
                  ctx().linear(x.in(input), view, {}, {y.span().data(), dtype::bfloat16, {9, 67}},
                               stream());
                }),
                expected)
          << round;
      refused += expected != errc::ok ? 1 : 0;
    }
    std::ignore = y.read();  // checks the fences
    EXPECT_GT(refused, 20);
  }
}

TEST_P(Linear, APayloadPastTheFramesEndIsCorruptEvenIfTheBufferGoesOn) {
  field const w = make_weights("trained", {16, 128}, codec::matrix);
  bytes buffer = reference_frame(w);
  buffer.resize(2 * buffer.size());
  std::size_t const index_at = std::to_integer<std::size_t>(buffer[6]);  // the header's size
  uint64_t entry = 0;
  std::memcpy(&entry, &buffer[index_at], sizeof entry);
  entry += uint64_t{1} << 25;  // its payload starts 16 bytes later
  std::memcpy(&buffer[index_at], &entry, sizeof entry);

  fenced const frame = put(buffer);
  field const x = activations({1, 128});
  fenced const input = put(x.values);
  fenced const y = garbage(16 * 2);
  EXPECT_EQ(verdict([&] {
              ctx().linear(x.in(input), frame_view{frame.span(), w.desc}, {},
                           {y.span().data(), dtype::bfloat16, {1, 16}}, stream());
            }),
            errc::corrupt);
}

// A rule that asked for more than a GPU has would fail only on that GPU, and only for some shapes.
TEST(ProductShape, FitsEveryGpuAndLeavesNoBlockWithoutAPanel) {
  using namespace detail::matrix;
  std::mt19937_64 random{7};
  auto const up_to_bits = [&](unsigned bits) {
    return 1 + random() % (uint64_t{1} << random() % bits);
  };
  for (int round = 0; round < 20'000; ++round) {
    frame_layout const layout{1, up_to_bits(21), up_to_bits(21), 64, false};
    auto const tokens = static_cast<unsigned>(1 + random() % most_launch_tokens);
    gpu_limits const limits{static_cast<unsigned>(1 + random() % 200), (round % 2 == 0 ? 91U : 219U)
                                                                           << 10};
    auto const matrices = static_cast<unsigned>(tokens == 1 ? up_to_bits(16) : 1);
    product_shape const chosen = choose_shape(layout, tokens, matrices, limits);
    ASSERT_LE(shared_layout(chosen, tokens).bytes, limits.shared_bytes) << round;
    ASSERT_GE(chosen.token_groups * group_tokens, tokens) << round;
    ASSERT_TRUE(chosen.warps() != 0 && chosen.warps() <= most_warps(chosen.token_groups)) << round;
    ASSERT_LT(uint64_t{chosen.blocks - 1} * chosen.panel_rows(), layout.rows) << round;
  }
}

#if GAPLESS_WITH_CUDA
class NoStallWithWeights : public OnGpu {};

// Each kernel reads what the one before it wrote, so this also checks programmatic dependent
// launch.
TEST_F(NoStallWithWeights, InAChainOfCompressGatherAndTwoProducts) {
  for (auto const& [method, tokens] :
       {std::pair{codec::matrix, 1U}, {codec::matrix_small, 40U}, {codec::lossless, 3U}}) {
    field w = make_weights("trained", {1024, 1024}, method);
    std::vector<std::int32_t> indices(tokens);
    std::iota(indices.begin(), indices.end(), 100);
    auto const index_bytes = std::as_bytes(std::span{indices});
    fenced const wanted = put({index_bytes.begin(), index_bytes.end()});
    fenced const values = garbage(w.values.size());
    field const like{{dtype::bfloat16, {tokens, 1024}}, {}, "activations"};
    fenced const x = garbage(array_bytes(like.desc));
    fenced const hidden = garbage(array_bytes(like.desc));
    fenced const y = garbage(array_bytes(like.desc));
    auto const read = [&](fenced const& memory) {
      return field{like.desc, memory.read(), like.kind};
    };
    stream_call const work{
        .prepare =
            [&](int round) {
              values.write(
                  (w = make_weights("trained", w.desc.shape, w.desc.options.codec, round)).values);
            },
        .call =
            [&] {
              compressed_array const frame = ctx().compress(w.in(values), w.desc.options, stream());
              ctx().gather(frame, {wanted.span().data(), dtype::int32, {indices.size()}},
                           like.in(x), stream());
              ctx().linear(like.in(x), frame, {}, like.in(hidden), stream());
              ctx().linear(like.in(hidden), frame, {}, like.in(y), stream());
            },
        .is_right =
            [&](int) {
              bytes const rows{&w.values[100 * 2048], &w.values[(100 + indices.size()) * 2048]};
              return x.read() == rows && is_the_product(read(hidden), read(x), w, nullptr) &&
                     is_the_product(read(y), read(hidden), w, nullptr);
            }};
    EXPECT_THAT(find_stalls(stream(), work), testing::IsEmpty()) << name_of(method);
  }
}
#endif

}  // namespace
}  // namespace gapless::test
