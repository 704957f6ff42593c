#include "support/failing_new.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace gapless::test {
namespace {

thread_local bool is_owner = false;
std::atomic<bool> counts_owner{false};
std::atomic<int> successes_left{0};
std::atomic<int> most_failures{0};

bool must_fail() {
  if (most_failures == 0 || is_owner != counts_owner) return false;
  int const left = --successes_left;
  return left < 0 && left >= -most_failures;
}

}  // namespace

failing_new::failing_new(on threads, int successes, int failures) {
  is_owner = true;
  counts_owner = threads == on::this_thread;
  successes_left = successes;
  most_failures = failures;
}

failing_new::~failing_new() {
  most_failures = 0;
  is_owner = false;
}

bool failing_new::has_failed() { return successes_left < 0; }

}  // namespace gapless::test

void* operator new(std::size_t bytes) {
  void* const data =
      gapless::test::must_fail() ? nullptr : std::malloc(std::max<std::size_t>(bytes, 1));
  if (data == nullptr) throw std::bad_alloc{};
  return data;
}

void operator delete(void* data) noexcept { std::free(data); }
void operator delete(void* data, std::size_t /*bytes*/) noexcept { std::free(data); }
