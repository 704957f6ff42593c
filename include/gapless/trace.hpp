// Seeing which route each call took and where it waited, and refusing the slow ones.
//
// GAPLESS_TRACE=1 in the environment prints a summary when the process ends, GAPLESS_TRACE=FILE
// saves the events there, and GAPLESS_STRICT=1 makes every thread strict.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "gapless/device.hpp"

namespace gapless {

namespace detail {
class recording;
}

/// One call's use of one route. Times are measured on the host, in seconds. The strings stay valid
/// until the process ends.
struct trace_event {
  std::string_view operation{};  ///< Such as "copy" or "compress".
  std::string_view route{};
  std::uint64_t bytes = 0;  ///< The size before compression.
  std::uint64_t items = 1;  ///< The number of arrays or copies.
  double start = 0;         ///< The time since the trace began.
  double duration = 0;
  double waited = 0;              ///< The part of `duration` in which the host was blocked.
  std::string_view waited_for{};  ///< What the host was waiting for.
  std::string_view fallback{};    ///< Why a better route was not taken; empty if none is better.
  std::uint32_t thread = 0;
  stream_ref stream{};
};

/// Records the calls of every thread, from its construction until `stop` or its destruction. During
/// that time each call is also an NVTX range. Any thread may use a trace, and several traces may
/// run at once.
class trace {
 public:
  /// Events beyond this number are counted in the summary, but are not kept.
  static constexpr std::size_t max_events = 1'000'000;

  trace();
  trace(trace const&) = delete;
  trace& operator=(trace const&) = delete;
  ~trace();

  /// Ends the recording, and keeps its events.
  void stop() noexcept;

  /// Returns the events in the order in which they ended.
  [[nodiscard]] std::vector<trace_event> events() const;

  /// A table with a line for each operation, route and reason.
  [[nodiscard]] std::string summary() const;

  /// Writes the events as JSON that Perfetto can open. The file appears complete or not at all.
  /// Throws `errc::io` if it cannot be written.
  void save(std::filesystem::path const& path) const;

 private:
  std::shared_ptr<detail::recording> recording_;
};

/// While a `strict` object exists, a call on its thread that would take a fallback throws
/// `errc::fallback` instead, before it has enqueued anything.
class strict {
 public:
  strict() noexcept;
  strict(strict const&) = delete;
  strict& operator=(strict const&) = delete;
  ~strict();
};

}  // namespace gapless
