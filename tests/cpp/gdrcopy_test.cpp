// The windows that write_now and read_now keep, against the stand-in, with host memory as the
// device's.

#include "copy/gdrcopy.hpp"

#include <thread>

#include "support/rig.hpp"
#include "support/stand_in.hpp"

namespace gapless::test {
namespace {

using detail::gdr_library;
using detail::gdr_window;
using detail::gdr_windows;
using detail::gpu_page_bytes;
using detail::u32;
using detail::u64;
using testing::HasSubstr;

class GdrWindows : public testing::Test {
 protected:
  static constexpr std::size_t pages = 8;
  static constexpr std::size_t half = gpu_page_bytes / 2;

  bool write(std::size_t at, bytes const& data) {
    return windows.visit({device + at, data.size()},
                         [&](gdr_window const& window, auto offset, auto done, auto count) {
                           window.write(offset, &data[done], count);
                         });
  }

  /// Frees both allocations of a page, and makes new ones in their place.
  void reallocate(std::size_t page, u64 id) {
    stand_in<void(void const*, std::size_t)>("stand_in_free")(device + page * gpu_page_bytes, 1);
    ids[2 * page] = ids[2 * page + 1] = id;
  }

  [[nodiscard]] std::size_t held() const { return pin_counts{}.held - before.held; }
  [[nodiscard]] std::size_t made() const { return pin_counts{}.made - before.made; }

  bytes memory = bytes((pages + 1) * gpu_page_bytes);
  std::byte* device =
      memory.data() + (0 - reinterpret_cast<std::uintptr_t>(memory.data())) % gpu_page_bytes;
  std::vector<u64> ids =
      std::vector<u64>(2 * pages, 1);  // of the allocation in each half of a page
  pin_counts before;
  gdr_library library{stand_in_file()};
  gdr_windows windows{
      library,
      [this](void const* at) { return ids[(static_cast<std::byte const*>(at) - device) / half]; },
      4};
};

TEST_F(GdrWindows, AreMadeOnFirstUseAndSpanPages) {
  bytes const data = sample("noise", gpu_page_bytes + 7);
  EXPECT_EQ(made(), 0);
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(write(gpu_page_bytes - 3, data));
  EXPECT_EQ(made(), 3);
  EXPECT_TRUE(std::equal(data.begin(), data.end(), device + gpu_page_bytes - 3));
}

TEST_F(GdrWindows, AreBoundedAndKeepTheLatest) {
  for (std::size_t page = 1; page < pages; ++page) {
    ASSERT_TRUE(write(0, bytes(4)) && write(page * gpu_page_bytes, bytes(4)));
    EXPECT_LE(held(), 4);
  }
  EXPECT_EQ(made(), pages);
  EXPECT_FALSE(write(0, bytes(5 * gpu_page_bytes)));
}

TEST_F(GdrWindows, AreRemadeForNewMemoryAndSharedByNeighbours) {
  ids[1] = 2;
  ASSERT_TRUE(write(0, bytes(4)) && write(half, bytes(4)));
  ids[1] = 3;  // the first allocation still holds the page
  ASSERT_TRUE(write(half, bytes(4)));
  EXPECT_EQ(made(), 1);
  reallocate(0, 4);
  ASSERT_TRUE(write(0, bytes(4)));
  EXPECT_EQ(made(), 2);
}

TEST_F(GdrWindows, OfFreedMemoryAreDroppedByLaterCalls) {
  ASSERT_TRUE(write(0, bytes(3 * gpu_page_bytes)));
  reallocate(1, 0);
  reallocate(2, 0);
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(write(0, bytes(4)));
  EXPECT_EQ(held(), 1);
  EXPECT_FALSE(write(gpu_page_bytes, bytes(4)));
}

TEST_F(GdrWindows, WriteNothingIfOnePageIsRefused) {
  stand_in<void(void const*)>("stand_in_refuse")(device + gpu_page_bytes);
  EXPECT_FALSE(write(gpu_page_bytes - 1, bytes(2, std::byte{1})));
  EXPECT_EQ(device[gpu_page_bytes - 1], std::byte{0});
  stand_in<void(void const*)>("stand_in_refuse")(nullptr);
}

TEST(GdrLibrary, SaysWhyItIsMissing) {
  EXPECT_THAT(gdr_library{"libnone.so"}.why_not(), HasSubstr("not installed"));
  EXPECT_THAT(gdr_library{"libm.so.6"}.why_not(), HasSubstr("lacks gdr_open"));
  EXPECT_THAT(gdr_library{"0"}.why_not(), HasSubstr("switched off"));
}

TEST(HostMailbox, AFlagPublishesItsMessage) {
  mailbox const box{64, device::cpu()};
  std::jthread const echo{[&] {
    while (box.load<u32>(0) == 0) std::this_thread::yield();
    box.store(32, box.load<std::array<char, 5>>(9));
    box.store(16, u64{1});
  }};
  box.store(9, std::array{'h', 'e', 'l', 'l', 'o'});
  box.store(0, u32{1});
  while (box.load<u64>(16) == 0) std::this_thread::yield();
  EXPECT_EQ(box.load<char>(36), 'o');
  EXPECT_THAT([&] { box.store(61, u32{1}); },
              Fails(errc::invalid_argument, "do not lie in a mailbox of 64"));
}

}  // namespace
}  // namespace gapless::test
