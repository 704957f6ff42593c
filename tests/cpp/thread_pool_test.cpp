#include "core/thread_pool.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <stdexcept>
#include <vector>

namespace gapless::detail {
namespace {

/// Returns only if three items run at the same time.
void meet_in_three_threads() {
  std::latch all_here{3};
  parallel_for(3, 3, [&](std::size_t) { all_here.arrive_and_wait(); });
}

TEST(ThreadPool, NestedLoopsRunEachItemOnce) {
  std::vector<std::atomic<int>> runs(2500);
  parallel_for(50, 4, [&](std::size_t outer) {
    parallel_for(50, 4, [&](std::size_t inner) { ++runs[50 * outer + inner]; });
  });
  for (auto const& count : runs) ASSERT_EQ(count, 1);
}

TEST(ThreadPool, AnExceptionReachesTheCaller) {
  auto const throw_at_70 = [](std::size_t i) {
    if (i == 70) throw std::range_error{"70"};
  };
  EXPECT_THROW(parallel_for(100, 4, throw_at_70), std::range_error);
}

TEST(ThreadPoolDeathTest, AForkedChildGetsThreadsOfItsOwn) {
  meet_in_three_threads();
  auto const in_child = [] {
    alarm(20);
    meet_in_three_threads();
    _exit(0);
  };
  EXPECT_EXIT(in_child(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace gapless::detail
