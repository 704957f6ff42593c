#include "core/tracing.hpp"

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "core/fail.hpp"
#include "core/recording.hpp"
#include "core/system.hpp"

#if GAPLESS_WITH_CUDA
#include <nvtx3/nvToolsExt.h>
#endif

namespace gapless {
namespace detail {

constinit std::atomic<int> trace_listeners{1};

using clock = recording::clock;

struct traced::open_event {
  trace_event event;
  clock::time_point start;
  open_event* outer;
};

namespace {

thread_local traced::open_event* innermost = nullptr;
thread_local int strict_depth = 0;

/// Null if the variable is unset, empty or 0.
char const* setting(char const* name) {
  char const* const value = std::getenv(name);
  return value == nullptr || *value == '\0' || std::string_view{value} == "0" ? nullptr : value;
}

/// Never destroyed: other threads may still report while the process ends.
class listeners {
 public:
  static listeners& all() {
    static auto* const instance = new listeners;
    return *instance;
  }

  void add(std::shared_ptr<recording> const& listener) {
    std::scoped_lock const lock{mutex_};
    recordings_.push_back(listener);
    ++trace_listeners;
  }

  void remove(std::shared_ptr<recording> const& listener) noexcept {
    std::scoped_lock const lock{mutex_};
    trace_listeners -= static_cast<int>(std::erase(recordings_, listener));
  }

  void report(trace_event event, clock::time_point start) noexcept try {
    static std::atomic<u32> threads{0};
    thread_local u32 const thread = ++threads;
    event.thread = thread;
    std::scoped_lock const lock{mutex_};
    for (auto const& listener : recordings_) listener->add(event, start);
  } catch (std::bad_alloc const&) {
    return;  // The call itself has worked.
  }

 private:
  listeners() {
    if (char const* const target = setting("GAPLESS_TRACE")) {
      target_ = target;
      add(from_environment_ = std::make_shared<recording>());
      std::atexit([] { all().finish(); });
    }
    if (setting("NVTX_INJECTION64_PATH") == nullptr) --trace_listeners;
  }

  void finish() const try {
    if (process_id() != process_) return;  // a forked child
    if (target_ == "1") {
      std::fprintf(stderr, "%s\n", from_environment_->summary().c_str());
      return;
    }
    std::string path = target_;
    if (auto const at = path.find("%p"); at != std::string::npos)
      path.replace(at, 2, std::to_string(process_));
    from_environment_->save(path);
  } catch (std::exception const& problem) {
    std::fprintf(stderr, "gapless: GAPLESS_TRACE: %s\n", problem.what());
  }

  std::mutex mutex_;
  std::vector<std::shared_ptr<recording>> recordings_;
  std::shared_ptr<recording> from_environment_;
  std::string target_;
  long process_ = process_id();
};

double seconds_since(clock::time_point start) {
  return std::chrono::duration<double>{clock::now() - start}.count();
}

}  // namespace

void allow_fallback(char const* operation, char const* reason) {
  static bool const is_always_strict = setting("GAPLESS_STRICT") != nullptr;
  if (reason == nullptr || (strict_depth <= 0 && !is_always_strict)) return;
  fail(errc::fallback, operation,
       " would fall back to a slower route, which strict forbids: ", reason);
}

void traced::begin(char const* operation, char const* route, u64 bytes, u64 count,
                   stream_ref stream, char const* fallback) {
  listeners::all();
  innermost = open_ = new open_event{{.operation = operation,
                                      .route = route,
                                      .bytes = bytes,
                                      .items = count,
                                      .fallback = fallback == nullptr ? "" : fallback,
                                      .stream = stream},
                                     clock::now(),
                                     innermost};
#if GAPLESS_WITH_CUDA
  char name[96];
  std::snprintf(name, sizeof name, "gapless %s: %s", operation, route);
  nvtxRangePushA(name);
#endif
}

void traced::end() noexcept {
#if GAPLESS_WITH_CUDA
  nvtxRangePop();
#endif
  std::unique_ptr<open_event> const ended{open_};
  innermost = ended->outer;
  ended->event.duration = seconds_since(ended->start);
  listeners::all().report(ended->event, ended->start);
}

void traced_wait::end() noexcept {
  double const waited = seconds_since(start_);
  if (innermost == nullptr) {
    listeners::all().report({.operation = "wait",
                             .route = "host",
                             .duration = waited,
                             .waited = waited,
                             .waited_for = reason_},
                            start_);
    return;
  }
  if (waited >= innermost->event.waited) innermost->event.waited_for = reason_;
  innermost->event.waited += waited;
}

}  // namespace detail

trace::trace() : recording_{std::make_shared<detail::recording>()} {
  detail::listeners::all().add(recording_);
}

trace::~trace() { stop(); }

void trace::stop() noexcept { detail::listeners::all().remove(recording_); }

std::vector<trace_event> trace::events() const { return recording_->events(); }

std::string trace::summary() const { return recording_->summary(); }

void trace::save(std::filesystem::path const& path) const { recording_->save(path); }

strict::strict() noexcept { ++detail::strict_depth; }

strict::~strict() { --detail::strict_depth; }

}  // namespace gapless
