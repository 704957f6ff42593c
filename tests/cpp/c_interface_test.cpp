// gapless.h. examples/checkpoint.c shows that a C compiler takes it.

#include "core/system.hpp"
#include "gapless/gapless.h"
#include "support/rig.hpp"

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
  gapless_options const bounded{0, GAPLESS_ABS_ERROR, 1, 0};
  gapless_options const raw{GAPLESS_RAW, 0, 0, 0};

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

}  // namespace
}  // namespace gapless::test
