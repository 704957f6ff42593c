#include "core/thread_pool.hpp"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <exception>
#include <limits>
#include <memory>
#include <mutex>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

#include "core/fail.hpp"
#include "core/system.hpp"
#include "gapless/threads.hpp"

namespace gapless::detail {
namespace {

/// One call of parallel_for. It lives on the caller's stack.
struct loop {
  std::size_t count;
  std::function<void(std::size_t)> const* body;
  std::atomic<std::size_t> next{0};
  std::atomic_flag failed{};
  std::exception_ptr failure{};
  unsigned helpers = 0;  // guarded by the pool's mutex

  void run() noexcept {
    try {
      for (std::size_t i = next++; i < count; i = next++) (*body)(i);
    } catch (...) {
      next = count;
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  }
};

class thread_pool {
 public:
  /// A forked child inherits the parent's pool without its threads, so it makes its own. No pool
  /// is ever destroyed: its threads sleep until the process ends.
  static thread_pool& of_this_process() {
    static std::atomic<thread_pool*> current{nullptr};
    thread_pool* pool = current.load();
    if (pool != nullptr && pool->owner_.is_this()) return *pool;
    auto fresh = std::make_unique<thread_pool>();
    return current.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
  }

  void run(loop& work, unsigned helpers) {
    {
      std::scoped_lock const lock{mutex_};
      grow_to(helpers);
      requests_.insert(requests_.end(), helpers, &work);
    }
    requested_.notify_all();
    work.run();

    std::unique_lock lock{mutex_};
    std::erase(requests_, &work);
    helper_left_.wait(lock, [&] { return work.helpers == 0; });
  }

 private:
  void grow_to(unsigned threads) {
    try {
      for (; threads_ < threads; ++threads_) std::thread{[this] { serve(); }}.detach();
    } catch (std::system_error const&) {
      return;  // The process may start no more threads; those it has do the work.
    }
  }

  [[noreturn]] void serve() {
    std::unique_lock lock{mutex_};
    while (true) {
      requested_.wait(lock, [&] { return !requests_.empty(); });
      loop* const work = requests_.front();
      requests_.pop_front();
      ++work->helpers;
      lock.unlock();
      work->run();
      lock.lock();
      if (--work->helpers == 0) helper_left_.notify_all();
    }
  }

  owning_process owner_;
  std::mutex mutex_;
  std::condition_variable requested_;
  std::condition_variable helper_left_;
  std::deque<loop*> requests_;
  unsigned threads_ = 0;
};

std::atomic<unsigned> chosen_limit{0};

/// The number at the start of `text`, or 0 if there is none, and what follows it.
std::pair<unsigned, std::string_view> leading_number(std::string_view text) {
  unsigned number = 0;
  auto const [end, problem] = std::from_chars(text.begin(), text.end(), number);
  return {number, problem == std::errc{} ? std::string_view{end, text.end()} : text};
}

std::string_view variable(char const* name) {
  char const* const text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return text == nullptr ? "" : text;
}

unsigned limit_from_environment() {
  auto const [own, rest] = leading_number(variable("GAPLESS_THREADS"));
  if (!rest.empty()) {
    fail(errc::invalid_argument, "GAPLESS_THREADS is '", variable("GAPLESS_THREADS"),
         "', and must be a whole number");
  }
  // OpenMP's variable is a list, with a number for each level of nesting.
  unsigned const limit = own != 0 ? own : leading_number(variable("OMP_NUM_THREADS")).first;
  return limit != 0 ? limit : std::numeric_limits<unsigned>::max();
}

}  // namespace

unsigned thread_limit() {
  if (unsigned const chosen = chosen_limit.load(); chosen != 0) return chosen;
  static unsigned const from_environment = limit_from_environment();
  return from_environment;
}

void parallel_for(std::size_t count, unsigned threads,
                  std::function<void(std::size_t)> const& body) {
  loop work{count, &body};
  auto const useful =
      static_cast<unsigned>(std::min<std::size_t>({threads, thread_limit(), count}));
  if (useful > 1) {
    thread_pool::of_this_process().run(work, useful - 1);
  } else {
    work.run();
  }
  if (work.failure) std::rethrow_exception(work.failure);
}

}  // namespace gapless::detail

void gapless::set_threads(unsigned threads) noexcept { detail::chosen_limit = threads; }
