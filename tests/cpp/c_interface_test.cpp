// gapless.h. examples/checkpoint.c shows that a C compiler takes it.

#include "core/system.hpp"
#include "gapless/gapless.h"
#include "support/fields.hpp"

namespace gapless::test {
namespace {

using testing::HasSubstr;

class CInterface : public OnEveryDevice {
 protected:
  [[nodiscard]] static gapless_store_options options_with(std::uint32_t flags) {
    return {sizeof(gapless_store_options),
            GetParam() ? 0 : GAPLESS_CPU,
            flags,
            1 << 20,
            1 << 20,
            0,
            nullptr,
            {},
            0};
  }
};
GAPLESS_ON_EVERY_DEVICE(CInterface);

TEST(Version, IsThatOfTheHeadersInBothLanguages) {
  EXPECT_EQ(gapless_version(), GAPLESS_VERSION);
  EXPECT_EQ(version(), GAPLESS_VERSION);
  static_assert(GAPLESS_VERSION >= 200);
}

TEST_P(CInterface, CoversTheStoreAndLetsNoExceptionOut) {
  gapless_store_options setup = options_with(GAPLESS_BLOCKING | GAPLESS_REFUSE_HOST_POINTERS);
  gapless_store* own = nullptr;
  ASSERT_EQ(gapless_store_create(&setup, &own), 0) << gapless_last_error();
  bytes data = sample("mixture", 50'000);
  fenced const memory = put(data);
  std::uint64_t const extent = data.size();
  gapless_array const array{memory.span().data(), GAPLESS_UINT8, 1, &extent, nullptr};
  gapless_array const on_host{data.data(), GAPLESS_UINT8, 1, &extent, nullptr};
  gapless_key const key{0, "u"};
  gapless_options const bounded{0, GAPLESS_POINTWISE_ERROR, 0.1, 0, 0, {}};
  gapless_options const raw{GAPLESS_RAW, 0, 0, 0, 0, {}};

  EXPECT_EQ(gapless_store_put(own, key, &on_host, nullptr, nullptr),
            GetParam() ? GAPLESS_INVALID_ARGUMENT : 0);
  EXPECT_EQ(gapless_store_put(own, key, &array, &bounded, nullptr), GAPLESS_INVALID_ARGUMENT);
  EXPECT_THAT(gapless_last_error(), HasSubstr("not uint8"));
  EXPECT_EQ(gapless_store_put(own, key, nullptr, nullptr, nullptr), GAPLESS_INVALID_ARGUMENT);
  EXPECT_EQ(gapless_store_put(own, key, &array, &raw, nullptr), 0);
  EXPECT_EQ(gapless_store_plan(own, 7), GAPLESS_INVALID_ARGUMENT);
  EXPECT_EQ(gapless_store_plan_keys(own, &key, 1) + gapless_store_prefetch(own, key), 0);
  EXPECT_EQ(gapless_store_erase(own, {5, nullptr}), GAPLESS_MISSING_KEY);
  auto const folder = detail::make_private_folder(std::filesystem::temp_directory_path());
  EXPECT_EQ(gapless_store_persist(own, folder.c_str()), 0);
  int found = 1;
  EXPECT_EQ(gapless_store_clear(own), 0);
  EXPECT_EQ(gapless_store_contains(own, key, &found), 0);
  EXPECT_EQ(found, 0);
  gapless_store_destroy(own);

  gapless_store_options const for_a_call = options_with(GAPLESS_TRUSTED);
  EXPECT_EQ(gapless_store_open(folder.c_str(), &for_a_call, &own), GAPLESS_INVALID_ARGUMENT);
  setup.flags |= GAPLESS_NO_ARRAY_LIMIT;
  ASSERT_EQ(gapless_store_open(folder.c_str(), &setup, &own), 0);
  memory.write(bytes(data.size()));
  EXPECT_EQ(gapless_store_read(own, key, &array, nullptr), 0);
  EXPECT_TRUE(same_bytes(memory.read(), data));
  gapless_store_destroy(own);
  std::filesystem::remove_all(folder);

  setup.size = 8;
  EXPECT_EQ(gapless_store_create(&setup, &own), GAPLESS_INVALID_ARGUMENT);
  EXPECT_EQ(own, nullptr);
}

TEST_P(CInterface, AProgramOfALaterReleaseWorksUnlessItSetsANewField) {
  struct {
    gapless_store_options known;
    std::uint64_t later;
  } setup{options_with(0), 1};
  setup.known.size = sizeof setup;
  gapless_store* own = nullptr;
  EXPECT_EQ(gapless_store_create(&setup.known, &own), GAPLESS_INVALID_ARGUMENT);
  EXPECT_THAT(gapless_last_error(), HasSubstr("a field that this release lacks"));
  setup.later = 0;
  ASSERT_EQ(gapless_store_create(&setup.known, &own), GAPLESS_OK);

  struct {
    gapless_store_stats known;
    std::uint64_t later;
  } stats{{}, 77};
  stats.known.size = sizeof stats;
  EXPECT_EQ(gapless_store_get_stats(own, &stats.known), GAPLESS_OK);
  EXPECT_EQ(stats.known.size, sizeof stats);
  EXPECT_EQ(stats.known.ratio, 1);
  EXPECT_EQ(stats.later, 0);
  gapless_store_destroy(own);
}

TEST_P(CInterface, FindsABoundAndKeepsSeveralFillValuesInAFrame) {
  std::vector<float> values(20'000);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = i % 1000 == 0 ? -1e30F : static_cast<float>(i * i % 1009);
  auto const data = std::as_bytes(std::span{values});
  fenced const memory = put({data.begin(), data.end()});
  std::uint64_t const extent = values.size();
  gapless_array const array{memory.span().data(), GAPLESS_FLOAT32, 1, &extent, nullptr};
  gapless_call const call{GetParam() ? 0 : GAPLESS_CPU, GAPLESS_BLOCKING, nullptr};

  gapless_options opts{};
  for (double const fill : {0.0, 5.0, -1e30, 7.0})
    ASSERT_EQ(gapless_add_fill_value(&opts, fill), 0);
  EXPECT_EQ(gapless_add_fill_value(&opts, 9), GAPLESS_INVALID_ARGUMENT);
  EXPECT_EQ(gapless_find_bound(&call, &array, 0, 0, &opts), GAPLESS_INVALID_ARGUMENT);
  ASSERT_EQ(gapless_find_bound(&call, &array, 5, 0, &opts), 0) << gapless_last_error();
  EXPECT_LT(opts.bound, 50);

  std::uint64_t capacity = 0;
  std::uint64_t length = 0;
  ASSERT_EQ(gapless_max_frame_bytes(&array, &opts, &capacity), 0);
  fenced const frame = garbage(capacity);
  ASSERT_EQ(gapless_compress(&call, &array, &opts, frame.span().data(), capacity, &length), 0);
  EXPECT_LE(5 * length, data.size());

  gapless_frame_info info{};
  ASSERT_EQ(gapless_read_header(frame.read().data(), length, &info), 0);
  double fills[GAPLESS_MAX_FILL_VALUES];
  std::int32_t count = 0;
  ASSERT_EQ(gapless_fill_values(&info.options, fills, &count), 0);
  EXPECT_THAT(std::vector(fills, fills + count), testing::ElementsAre(0, 5, -1e30, 7));
}

TEST_P(CInterface, TakesAPointwiseBoundAndIntegersAndComplexNumbers) {
  gapless_call const call{GetParam() ? 0 : GAPLESS_CPU, GAPLESS_BLOCKING, nullptr};
  std::uint64_t const extent = 9000;
  for (dtype const type : {dtype::float32, dtype::int16, dtype::complex64}) {
    options expected{codec::cosine};
    bool const is_pointwise = type == dtype::float32;
    (is_pointwise ? expected.pointwise_error : expected.abs_error) = 0.1;
    field const original = make_field("smooth", {type, {extent}, expected});
    fenced const memory = put(original.values);
    gapless_array const array{memory.span().data(), static_cast<std::int32_t>(type), 1, &extent,
                              nullptr};
    gapless_options const opts{
        0, is_pointwise ? GAPLESS_POINTWISE_ERROR : GAPLESS_ABS_ERROR, 0.1, 0, 0, {}};

    fenced const frame = garbage(max_frame_bytes(original.desc));
    std::uint64_t length = 0;
    ASSERT_EQ(
        gapless_compress(&call, &array, &opts, frame.span().data(), frame.span().size(), &length),
        0)
        << gapless_last_error();
    bytes written = frame.read();
    written.resize(length);
    EXPECT_TRUE(same_bytes(written, reference_frame(original)));

    gapless_frame_info info{};
    ASSERT_EQ(gapless_read_header(written.data(), length, &info), 0);
    EXPECT_EQ(info.options.flags, opts.flags);
    EXPECT_EQ(info.options.bound, opts.bound);
  }
}

TEST_P(CInterface, CompressesDecompressesAndCopies) {
  bytes const data = sample("mixture", 50'000);
  std::uint64_t const extent = data.size();
  for (std::int32_t const method : {GAPLESS_LOSSLESS, GAPLESS_LZ4}) {
    if (method == GAPLESS_LZ4) need_nvcomp();
    if (IsSkipped() || HasFatalFailure()) return;
    gapless_call const blocking{GetParam() ? 0 : GAPLESS_CPU, GAPLESS_BLOCKING, nullptr};
    gapless_call const ordered{blocking.device, GAPLESS_TRUSTED, stream().get()};
    gapless_options const opts{method, 0, 0, 0, method == GAPLESS_LZ4 ? 4096U : 0U, {}};
    fenced const memory = garbage(data.size());
    gapless_array const array{memory.span().data(), GAPLESS_UINT8, 1, &extent, nullptr};
    std::uint64_t capacity = 0;
    std::uint64_t length = 0;
    ASSERT_EQ(gapless_max_frame_bytes(&array, &opts, &capacity), 0);
    fenced const frame = garbage(capacity);
    void* const at = frame.span().data();
    ASSERT_EQ(gapless_copy(&blocking, array.data, data.data(), extent), 0);
    EXPECT_EQ(gapless_compress(&blocking, &array, &opts, at, 99, &length),
              GAPLESS_BUFFER_TOO_SMALL);
    ASSERT_EQ(gapless_compress(&blocking, &array, &opts, at, capacity, &length), 0)
        << gapless_last_error();

    gapless_frame_info info{};
    ASSERT_EQ(gapless_read_header(frame.read().data(), 256, &info), 0);
    EXPECT_EQ((std::tuple{info.frame_bytes, info.shape[0], info.options.chunk_bytes}),
              (std::tuple{length, extent, opts.chunk_bytes}));
    memory.write(bytes(data.size()));
    EXPECT_EQ(gapless_decompress(&ordered, at, length, &info.options, &array), 0);
    EXPECT_EQ(gapless_check(&ordered), 0);
    EXPECT_TRUE(same_bytes(memory.read(), data));

    ASSERT_EQ(gapless_copy(&blocking, &frame.span()[length - 20], "damage", 6), 0);
    EXPECT_EQ(gapless_verify(&blocking, at, length, &opts, &array), GAPLESS_CHECKSUM_MISMATCH);
    EXPECT_EQ(gapless_check(nullptr), GAPLESS_INVALID_ARGUMENT);
  }
}

}  // namespace
}  // namespace gapless::test
