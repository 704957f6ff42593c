// The choice of a route, the checks on a copy, and the trace: all that needs no GPU.

#include <thread>

#include "support/rig.hpp"

namespace gapless::test {
namespace {

constexpr auto pageable = memory_kind::pageable;
constexpr auto pinned = memory_kind::pinned;
constexpr auto on_gpu = memory_kind::device;
constexpr auto managed = memory_kind::managed;

using testing::HasSubstr;

TEST(Routes, FollowKindSizeCountAndCapture) {
  auto const chosen = [](copy_facts const& facts) { return choose_route(facts, {}); };
  EXPECT_EQ(chosen({on_gpu, pinned, 256 << 20}), route::engine);
  EXPECT_EQ(chosen({on_gpu, pinned, 256, 10'000}), route::gather);
  EXPECT_EQ(chosen({on_gpu, pinned, 1 << 20, 10'000}), route::engine);
  EXPECT_EQ(chosen({on_gpu, on_gpu, 1 << 20, 10'000}), route::gather);
  EXPECT_EQ(chosen({pinned, pinned, 1 << 30}), route::gather);
  EXPECT_EQ(chosen({managed, on_gpu, 256, 10'000}), route::engine);
  EXPECT_EQ(chosen({pageable, on_gpu, 8}), route::staging);
  EXPECT_EQ(chosen({on_gpu, pageable, 8, 1, false, true}), route::engine);
  EXPECT_EQ(chosen({on_gpu, on_gpu, 8, 10'000, true}), route::peer);
  EXPECT_EQ(chosen({on_gpu, pinned, 8, 10'000, true}), route::engine);
  EXPECT_EQ(choose_route({on_gpu, pinned, 256, 10'000}, {.gather_host_bytes = 255}), route::engine);
}

TEST(Routes, AWrongCopyNamesItsCauseAndItsCallerAndMovesNothing) {
  bytes memory = sample("noise", 100);
  bytes const before = memory;
  auto const at = [&](std::size_t start, std::size_t size) {
    return memory_span{&memory[start], size};
  };
  auto const batch = [&](std::vector<memory_span> const& to,
                         std::vector<const_memory_span> const& from) {
    return [=] { copy_many(to, from, {}, {.check_overlap = true}); };
  };
  auto const says = [](std::string const& words) { return Fails(errc::invalid_argument, words); };
  std::string const here = "routes_test.cpp:" + std::to_string(__LINE__ + 1);
  auto const unequal = [&] { copy(at(0, 8), at(50, 9), {}); };
  EXPECT_THAT(unequal, says(here + ": the source has 9 bytes but the destination has 8"));
  EXPECT_THAT([&] { copy(at(0, 8), at(7, 8), {}); }, says("overlaps its destination"));
  EXPECT_THAT([&] { copy({nullptr, 8}, at(7, 8), {}); }, says("null pointer"));
  EXPECT_THAT([&] { copy(at(0, 8), at(8, 8), {}, {.route = route::gather}); },
              says("cannot serve"));
  EXPECT_THAT(batch({at(0, 8)}, {}), says("0 sources but 1"));
  EXPECT_THAT(batch({at(0, 8), at(7, 8)}, {at(50, 8), at(50, 8)}), says("items 0 and 1"));
  EXPECT_THAT(batch({at(0, 8), at(57, 8)}, {at(50, 8), at(20, 8)}), says("items 0 and 1"));
  EXPECT_THAT([] { set_copy_thresholds({.staging_bytes = 1}); }, says("32 MiB"));
  EXPECT_EQ(memory, before);

  std::vector const to{at(0, 8), at(8, 8), memory_span{}};
  std::vector<const_memory_span> const from{at(50, 8), at(52, 8), {}};
  copy_many(to, from, {}, {.check_overlap = true}).wait();
  EXPECT_EQ(memory[15], before[59]);
}

TEST(Trace, RecordsCodecsOnEveryThreadUntilItStops) {
  context const host{device::cpu()};
  std::vector<float> const values(1000);
  array_view const input{values.data(), dtype::float32, {1000}};
  trace seen;
  std::jthread{[&] { std::ignore = host.compress(input, {codec::cosine, 0.1}, {}); }}.join();
  host.verify(host.compress(input, {}, {}), {});
  seen.stop();
  std::ignore = host.compress(input, {}, {});

  std::vector<trace_event> const events = seen.events();
  ASSERT_EQ(events.size(), 3);
  EXPECT_EQ(events[0].route, "cpu cosine");
  EXPECT_EQ(events[1].bytes, 4000);
  EXPECT_EQ(events[2].operation, "verify");
  EXPECT_NE(events[0].thread, events[1].thread);
  EXPECT_GE(events[1].start, events[0].start + events[0].duration);
  EXPECT_THAT(seen.summary(), HasSubstr("cpu lossless"));
}

TEST(Trace, StrictTurnsAFallbackOnItsOwnThreadIntoAnError) {
  context const host{device::cpu()};
  bytes const values(100);
  std::int64_t const strides[] = {2};
  auto const strided = [&] {
    return host.compress({values.data(), dtype::uint8, {50}, strides}, {}, {});
  };
  trace const seen;
  {
    strict const here;
    EXPECT_THAT(strided, Fails(errc::fallback, "through a dense copy"));
    EXPECT_TRUE(seen.events().empty());
    std::jthread{[&] { EXPECT_NO_THROW(strided()); }}.join();
  }
  EXPECT_NO_THROW(strided());
  EXPECT_THAT(seen.summary(), HasSubstr("FALLBACK: the lossless codec"));
}

}  // namespace
}  // namespace gapless::test
