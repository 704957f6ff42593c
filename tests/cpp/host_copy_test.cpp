// A copy within host memory: finished on return with no stream, and in stream order with one.

#include "core/driver.hpp"
#include "support/rig.hpp"

#if GAPLESS_WITH_CUDA
#include "support/memories.hpp"
#include "support/stream_gate.hpp"
#endif

namespace gapless::test {
namespace {

class WithinHost : public OnEveryDevice {};
GAPLESS_ON_EVERY_DEVICE(WithinHost);

TEST_P(WithinHost, WithNoStreamACopyIsFinishedOnReturn) {
  pinned_pool pool{64 * mib};
  for (std::size_t const size : {std::size_t{8}, 20 * mib}) {
    bytes const data = sample("noise", size);
    std::span const first{static_cast<std::byte*>(pool.allocate(size)), size};
    std::span const second{static_cast<std::byte*>(pool.allocate(size)), size};
    bytes third(size);
    bytes fourth(size);
    std::pair<std::span<std::byte>, std::span<std::byte const>> const chain[] = {
        {first, data}, {second, first}, {third, second}, {fourth, third}};
    for (auto const& [to, from] : chain) {
      EXPECT_TRUE(copy(to, from, {}, {.ticket = false}).ready());
      EXPECT_EQ(std::memcmp(to.data(), data.data(), size), 0);
    }
  }
}

TEST(WithinHostDeathTest, AProgramThatUsesNoGpuMakesNoContextByCopying) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  auto const copy_once = [] {
    bytes const data = sample("noise", mib);
    bytes back(mib);
    copy(back, data, {});
    std::_Exit(back == data && !detail::gpu_in_use() ? 0 : 1);
  };
  EXPECT_EXIT(copy_once(), testing::ExitedWithCode(0), "");
}

#if GAPLESS_WITH_CUDA
using WithinHostGpu = OnGpu;

TEST_F(WithinHostGpu, WithNoStreamACopyFollowsTheDefaultStreamsWork) {
  bytes const data = sample("noise", mib);
  memory_of_kind const on_gpu{memory_kind::device, data};
  memory_of_kind const pinned{memory_kind::pinned, bytes(mib)};
  bytes back(mib);
  stream_gate const gate{{}, std::chrono::milliseconds{200}};
  copy(pinned.span(), on_gpu.span(), {});
  copy(back, pinned.span(), {});
  EXPECT_TRUE(same_bytes(back, data));
}

TEST_F(WithinHostGpu, OnAStreamACopyIsEnqueuedAndDoesNotWait) {
  bytes const data = sample("noise", mib);
  for (stream_ref const on : {stream(), stream_ref{cudaStreamLegacy}}) {
    bytes back(mib);
    stream_gate gate{on};
    ticket const done = gapless::copy(back, data, on);
    EXPECT_TRUE(gate.is_shut());
    EXPECT_TRUE(same_bytes(back, bytes(mib)));
    gate.open();
    done.wait();
    EXPECT_TRUE(same_bytes(back, data));
  }
}
#endif

}  // namespace
}  // namespace gapless::test
