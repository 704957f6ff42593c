// A bound is a promise, and the back end never changes the bytes.

#include <cfenv>
#include <cstdlib>
#include <limits>
#include <utility>

#include "simt/portable.hpp"
#include "support/fields.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace gapless::test {
namespace {

class Bounded : public UnderABound {};
GAPLESS_ON_EVERY_DEVICE(Bounded);

TEST_P(Bounded, RandomFieldsKeepTheirBoundAtAnyAlignment) {
  std::mt19937_64 random{static_cast<std::uint64_t>(GTEST_FLAG_GET(random_seed))};
  for (int i = 0; i < 1500 && !HasFailure(); ++i)
    round_trip(random_field(random), i % 3 == 0 ? i % 16 : 0);
}

TEST_P(Bounded, EveryKindKeepsItsBoundInEveryDtype) {
  for (std::string const& kind : field_kinds()) {
    for (dtype const type : float_dtypes) {
      for (codec const method : bounded_codecs) {
        ratio_of(kind, {16, 20, 32}, {.codec = method, .abs_error = 4e-3, .fill_value = land_fill},
                 type);
      }
    }
  }
}

TEST_P(Bounded, ManyPagesOfTilesAreSmallAndCosineBeatsLorenzo) {
  for (shape const& extents : {shape{101, 103, 107}, shape{1100, 1030}}) {
    double const lorenzo =
        ratio_of("smooth", extents, {.codec = codec::lorenzo, .rel_error = 1e-3});
    double const cosine = ratio_of("smooth", extents, {.codec = codec::cosine, .rel_error = 1e-3});
    EXPECT_GT(lorenzo, 9);
    EXPECT_GT(cosine, 1.4 * lorenzo);
  }
}

TEST_P(Bounded, MostlyEmptyAndMostlyRawFramesArePackedAlike) {
  for (char const* kind : {"zeros", "pulse", "any_bits"}) {
    ratio_of(kind, {3'000'001}, {.codec = codec::lorenzo, .abs_error = 0.1});
    for (codec const method : {codec::cosine, codec::wavelet})
      ratio_of(kind, {9000, 257}, {.codec = method, .abs_error = 0.1}, dtype::float16);
  }
}

// On a GPU, the number of tiles decides how many warps a block has, and which of them share a
// barrier.
TEST_P(Bounded, EveryShapeOfBlockWritesTheSameFrame) {
  if (!GetParam()) GTEST_SKIP() << "the CPU has no blocks";
  for (std::uint64_t tiles = 101; tiles < 2000; tiles += 131)
    round_trip(make_field("smooth", {dtype::float32, {tiles * 4096 - 5}, {codec::lorenzo, 1e-3}}));
}

TEST_P(Bounded, WhatCannotShrinkGrowsByUnderOnePercent) {
  for (codec const method : bounded_codecs) {
    EXPECT_GT(ratio_of("any_bits", {50, 50, 50}, {.codec = method, .abs_error = 1e-30}), 0.99);
    EXPECT_GT(ratio_of("noise", {50, 50, 50}, {.codec = method, .abs_error = 1e-12}), 0.99);
  }
}

TEST_P(Bounded, SpecialValuesAndAnOffsetDoLittleHarm) {
  options const opts{.codec = codec::lorenzo, .abs_error = 2e-3, .fill_value = land_fill};
  double const plain = ratio_of("smooth", {48, 48, 48}, opts);
  for (char const* kind : {"offset", "specials", "land", "nan_land"}) {
    EXPECT_GT(ratio_of(kind, {48, 48, 48}, opts), 0.8 * plain) << kind;
  }
}

TEST_P(Bounded, AFillValueInsideTheRangeCostsLittle) {
  for (codec const method : bounded_codecs) {
    double const plain = ratio_of("smooth", {48, 48, 48}, {.codec = method, .abs_error = 0.01});
    EXPECT_GT(
        ratio_of("smooth", {48, 48, 48}, {.codec = method, .abs_error = 0.01, .fill_value = 0}),
        0.98 * plain);
  }
}

TEST_P(Bounded, LorenzoCodesItsOwnDecodedValuesToThemselves) {
  std::mt19937_64 random{static_cast<std::uint64_t>(GTEST_FLAG_GET(random_seed))};
  for (int i = 0; i < 400 && !HasFailure(); ++i) {
    field decoded = random_field(random);
    options& opts = decoded.desc.options;
    opts.codec = codec::lorenzo;
    if (opts.rel_error) opts.abs_error = std::exchange(opts.rel_error, std::nullopt);
    if (opts.pointwise_error) opts.abs_error = std::exchange(opts.pointwise_error, std::nullopt);
    decoded.values = reference_values(reference_frame(decoded), decoded.desc);

    fenced const values = put(decoded.values);
    ctx().decompress(ctx().compress(decoded.in(values), opts, stream()), decoded.in(values),
                     stream());
    EXPECT_TRUE(same_bytes(values.read(), decoded.values)) << decoded;
  }
}

TEST_P(Bounded, AThinShapePaysForNoPadding) {
  options const opts{.codec = codec::cosine, .abs_error = 1e-3};
  EXPECT_GT(ratio_of("rough", {3, 500, 500}, opts), 0.97 * ratio_of("rough", {1, 512, 512}, opts));
}

TEST_P(Bounded, AThinAxisIsUsedWhereverItLies) {
  for (codec const method : {codec::lorenzo, codec::cosine}) {
    for (std::vector<std::uint64_t> const& spanned :
         {std::vector<std::uint64_t>{5000}, {70, 19}, {17, 9, 35}}) {
      for (std::size_t axis = 0; axis <= spanned.size(); ++axis) {
        std::vector<std::uint64_t> extents = spanned;
        extents.insert(extents.begin() + static_cast<std::ptrdiff_t>(axis), 5);
        descriptor const desc{dtype::float32, shape{extents}, {method, 0.01}};
        EXPECT_GT(round_trip(repeated_noise(desc, axis)),
                  1.3 * round_trip(make_field("noise", desc)))
            << to_string(desc.shape);
      }
    }
  }
}

// It is small, so that it can run under a race checker.
TEST_P(Bounded, EachPathKeepsItsBound) {
  for (codec const method : bounded_codecs) {
    for (shape const& extents : {shape{5000}, shape{70, 64}, shape{16, 20, 32}}) {
      options const opts{.codec = method, .abs_error = 4e-3, .fill_value = land_fill};
      for (char const* kind : {"rough", "two_marks", "speckled"}) ratio_of(kind, extents, opts);
      ratio_of("land", extents, {.codec = method, .abs_error = 1, .fill_value = land_fill},
               dtype::int16);
      ratio_of("two_marks", extents, {.codec = method, .pointwise_error = 0.01});
    }
  }
}

TEST_P(Bounded, TheBoundOfAFrameIsKnown) {
  field const original = make_field("layers", {dtype::float32, {300, 300}});  // -3 to 2
  fenced const input = put(original.values);
  auto const bound_under = [&](options const& opts) {
    return ctx().compress(original.in(input), opts, stream()).wait_for_bound();
  };
  EXPECT_EQ(bound_under({}), 0);
  EXPECT_EQ(bound_under({.codec = codec::cosine, .abs_error = 0.1}), 0.1);
  EXPECT_NEAR(bound_under({.codec = codec::cosine, .rel_error = 0.1}), 0.5, 1e-12);
  EXPECT_NEAR(bound_under({.codec = codec::cosine, .rel_error = 0.1, .fill_value = 2}), 0.4, 1e-12);
}

TEST_P(Bounded, ABatchOfMixedCodecsAndOptionsMatchesSingleCalls) {
  std::mt19937_64 random{5};
  std::vector<field> fields;
  std::vector<fenced> memory;
  std::vector<array_view> inputs;
  std::vector<mutable_array_view> outs;
  std::vector<compressed_array> frames;
  for (int i = 0; i < 200; ++i) {
    field& made = fields.emplace_back(random_field(random));
    if (i % 7 == 0) made.desc.options = {};
    inputs.push_back(made.in(memory.emplace_back(put(made.values))));
    outs.push_back(made.in(memory.emplace_back(garbage(made.values.size()))));
    frames.emplace_back(made.desc, ctx().allocate(max_frame_bytes(made.desc), stream()));
  }
  ctx().compress_many_into(inputs, frames, stream());
  ctx().decompress_many(frames, outs, stream());
  ctx().check(stream());
  for (std::size_t i = 0; i < fields.size(); ++i) {
    ASSERT_TRUE(same_bytes(frames[i].to_bytes(), reference_frame(fields[i]))) << fields[i];
    ASSERT_TRUE(keeps_its_bound(fields[i], memory[2 * i + 1].read()));
  }
}

TEST_P(Bounded, TheCallersRoundingAndFlushingChangeNothing) {
  for (auto const& [kind, method] : {std::pair{"subnormal", codec::cosine},
                                     {"smooth", codec::cosine},
                                     {"subnormal", codec::wavelet},
                                     {"smooth", codec::wavelet}}) {
    field const original =
        make_field(kind, {dtype::float32, {20, 20, 20}, {.codec = method, .rel_error = 1e-3}});
    fenced const input = put(original.values);
    fenced const out = garbage(original.values.size());

    std::fenv_t saved;
    std::fegetenv(&saved);
    std::fesetround(FE_UPWARD);
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040);  // flush to zero, and treat subnormals as zero
#endif
    compressed_array const frame =
        ctx().compress(original.in(input), original.desc.options, stream());
    ctx().decompress(frame, original.in(out), stream());
    int const rounding = std::fegetround();
    std::fesetenv(&saved);

    EXPECT_EQ(rounding, FE_UPWARD);
    EXPECT_TRUE(same_bytes(frame.to_bytes(), reference_frame(original)));
    EXPECT_TRUE(same_bytes(out.read(), reference_values(frame.to_bytes(), original.desc)));
  }
}

TEST_P(Bounded, UnsoundOptionsNameTheirCause) {
  fenced const input = garbage(64);
  auto const attempt = [&](options const& opts, dtype type = dtype::float32, std::size_t skew = 0) {
    return [=, this] { return ctx().compress({&input.span()[skew], type, {4}}, opts, stream()); };
  };
  auto const says = [](char const* words) { return Fails(errc::invalid_argument, words); };
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  EXPECT_THAT(attempt({.abs_error = 1}), says("choose lorenzo, cosine or wavelet"));
  EXPECT_THAT(attempt({.fill_value = 1}), says("takes no fill_value"));
  EXPECT_THAT(attempt({.more_fill_values = {1}}), says("takes no fill_value"));
  EXPECT_THAT(attempt({codec::cosine}), says("needs either abs_error or rel_error"));
  EXPECT_THAT(attempt({codec::cosine, 1, 1}), says("not both"));
  EXPECT_THAT(attempt({codec::cosine, -1}), says("abs_error is negative"));
  EXPECT_THAT(attempt({codec::lorenzo, {}, nan}), says("rel_error is NaN"));
  EXPECT_THAT(attempt({codec::lorenzo, 1}, dtype::boolean), says("not bool"));
  EXPECT_THAT(attempt({codec::lorenzo, 1, {}, 1e36}, dtype::float16), says("does not fit"));
  EXPECT_THAT(attempt({codec::lorenzo, 1}, dtype::float32, 2), says("not aligned"));
}

TEST_P(Bounded, AFrameOfMoreThanTwoBillionValuesComesBack) {
  if (!ctx().device().is_cuda()) GTEST_SKIP() << "too slow for the CPU";
  // Each plane is the same one, so a broadcast view stands for the array, and its frame is raw.
  constexpr std::uint64_t planes = 2100;
  field const plane = make_field("any_bits", {dtype::float16, {1, 1001, 1031}});
  fenced const input = put(plane.values);
  std::int64_t const strides[] = {0, 1031, 1};
  for (codec const method : {codec::lorenzo, codec::wavelet}) {
    compressed_array const frame =
        ctx().compress({input.span().data(), dtype::float16, {planes, 1001, 1031}, strides},
                       {.codec = method, .abs_error = 0}, stream());
    ctx().verify(frame, stream());
    EXPECT_GT(frame.wait_for_size(), std::uint64_t{1} << 32);
    for (std::uint64_t const index : {std::uint64_t{0}, planes / 2, planes - 1}) {
      fenced const out = garbage(plane.values.size());
      slice const one{index, index + 1};
      ctx().decompress(frame, plane.in(out), stream(), {&one, 1});
      frame.wait();
      EXPECT_TRUE(same_bytes(out.read(), plane.values)) << index;
    }
  }
}

}  // namespace
}  // namespace gapless::test
