// `lorenzo` with no bound. The conformance suite covers what it shares with other codecs.

#include "support/fields.hpp"

namespace gapless::test {
namespace {

class LosslessLorenzo : public OnEveryDevice {
 protected:
  /// Checks the frame against the CPU's and the values bit for bit. Returns the ratio.
  double round_trip(field const& original, std::size_t skew = 0) {
    descriptor const& desc = original.desc;
    fenced const input = put(original.values, skew % 2 * size_of(desc.dtype));
    fenced const frame = garbage(max_frame_bytes(desc), skew % 16);
    fenced const out = garbage(original.values.size(), skew % 2 * size_of(desc.dtype));
    ctx().compress(original.in(input), desc.options, {frame.span()}, stream());
    ctx().decompress({frame.span(), desc}, original.in(out), stream());
    ctx().check(stream());
    bytes written = frame.read();
    written.resize(read_header(written).frame_bytes);
    EXPECT_TRUE(same_bytes(written, reference_frame(original))) << original;
    EXPECT_TRUE(same_bytes(out.read(), original.values)) << original;
    return static_cast<double>(original.values.size()) / static_cast<double>(written.size());
  }

  double ratio_of(char const* kind, shape const& extents, dtype type = dtype::float32) {
    return round_trip(make_field(kind, {type, extents, {codec::lorenzo}}));
  }
};
GAPLESS_ON_EVERY_DEVICE(LosslessLorenzo);

TEST_P(LosslessLorenzo, EveryKindOfFieldComesBackInEveryNumberOfDimensions) {
  std::size_t round = 0;
  for (std::string const& kind : field_kinds()) {
    for (shape const& extents : {shape{4200}, shape{70, 130}, shape{17, 32, 35}}) {
      ++round;
      round_trip(make_field(kind, {float_dtypes[round % 4], extents, {codec::lorenzo}}), round);
    }
  }
}

TEST_P(LosslessLorenzo, RandomFieldsAndIntegersComeBack) {
  std::mt19937_64 random{effort("GAPLESS_SEED", 19)};
  std::vector<std::string> const kinds = sample_kinds();
  constexpr dtype others[] = {dtype::int8,          dtype::uint16, dtype::int32,
                              dtype::uint64,        dtype::int64,  dtype::float8_e4m3fn,
                              dtype::float8_e8m0fnu};
  for (std::size_t round = 0; round < 200; ++round) {
    field original = random_field(random);
    original.desc.options = {codec::lorenzo};
    if (round % 2 == 0 || original.is_complex()) {
      original.desc.dtype = others[random() % std::size(others)];
      original.kind = kinds[random() % kinds.size()];
      original.values = sample(original.kind, array_bytes(original.desc), round);
    }
    round_trip(original, random());
  }
}

TEST_P(LosslessLorenzo, PredictionBeatsTheDefaultCodecAndAMaskCostsLittle) {
  shape const cube{48, 64, 64};
  field const plain = make_field("offset", {dtype::float32, cube});
  double const by_default =
      static_cast<double>(plain.values.size()) / static_cast<double>(reference_frame(plain).size());
  EXPECT_GT(ratio_of("offset", cube), 1.3 * by_default);
  EXPECT_GT(ratio_of("nan_land", cube), 1.2 * ratio_of("smooth", cube));
  EXPECT_GT(ratio_of("constant", cube), 1000);
  EXPECT_GT(ratio_of("any_bits", cube), 0.999);
}

TEST_P(LosslessLorenzo, FloatsThatWereWidenedCostLittleMore) {
  field const narrow = make_field("rough", {dtype::float32, {128, 128}, {codec::lorenzo}});
  field wide{{dtype::float64, narrow.desc.shape, narrow.desc.options},
             bytes(2 * narrow.values.size()),
             "widened"};
  for (std::size_t i = 0; i < narrow.desc.shape.count(); ++i) {
    double const value = narrow.at(i);
    std::memcpy(&wide.values[8 * i], &value, 8);
  }
  EXPECT_GT(round_trip(wide), 1.9 * round_trip(narrow));
}

TEST(LosslessLorenzoOptions, ComplexValuesAndAFillValueAreRefused) {
  EXPECT_THAT([] { std::ignore = max_frame_bytes({dtype::complex64, {9}, {codec::lorenzo}}); },
              Fails(errc::invalid_argument, "real numbers"));
  EXPECT_THAT(
      [] {
        std::ignore =
            max_frame_bytes({dtype::float32, {9}, {.codec = codec::lorenzo, .fill_value = 1}});
      },
      Fails(errc::invalid_argument, "give a bound too"));
}

}  // namespace
}  // namespace gapless::test
