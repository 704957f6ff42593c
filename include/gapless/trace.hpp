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

/// One call's use of one route. Times are the host's, in seconds. The texts last for ever.
struct trace_event {
  std::string_view operation{};  ///< Such as "copy" or "compress".
  std::string_view route{};
  std::uint64_t bytes = 0;  ///< Before compression.
  std::uint64_t items = 1;  ///< Of arrays or copies.
  double start = 0;         ///< From the start of the trace.
  double duration = 0;
  double waited = 0;              ///< The part of `duration` in which the host was held back...
  std::string_view waited_for{};  ///< ...and by what.
  std::string_view fallback{};    ///< Why a better route was not taken; empty if none is better.
  std::uint32_t thread = 0;
  stream_ref stream{};
};

/// Records the calls of every thread, from its construction until `stop` or its end. Meanwhile each
/// is also an NVTX range. Any thread may use it, and traces may overlap.
class trace {
 public:
  /// Later events count in the summary alone.
  static constexpr std::size_t max_events = 1'000'000;

  trace();
  trace(trace const&) = delete;
  trace& operator=(trace const&) = delete;
  ~trace();

  void stop() noexcept;

  /// In the order in which they ended.
  [[nodiscard]] std::vector<trace_event> events() const;

  /// A table with a line for each operation, route and reason.
  [[nodiscard]] std::string summary() const;

  /// Writes JSON that Perfetto opens, whole or not at all.
  void save(std::filesystem::path const& path) const;

 private:
  std::shared_ptr<detail::recording> recording_;
};

/// While one lives, a call on this thread that would fall back throws `errc::fallback` instead,
/// before it has enqueued anything.
class strict {
 public:
  strict() noexcept;
  strict(strict const&) = delete;
  strict& operator=(strict const&) = delete;
  ~strict();
};

}  // namespace gapless
