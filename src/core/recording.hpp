// What one trace has seen, and the forms in which it shows that.
#pragma once

#include <array>
#include <chrono>
#include <map>
#include <mutex>

#include "gapless/trace.hpp"

namespace gapless::detail {

class recording {
 public:
  using clock = std::chrono::steady_clock;

  void add(trace_event event, clock::time_point start);

  [[nodiscard]] std::vector<trace_event> events() const;
  [[nodiscard]] std::string summary() const;
  void save(std::filesystem::path const& path) const;

 private:
  struct totals {
    std::uint64_t calls = 0;
    std::uint64_t count = 0;
    std::uint64_t bytes = 0;
    double duration = 0;
    double waited = 0;
  };

  clock::time_point start_ = clock::now();
  mutable std::mutex mutex_;
  std::vector<trace_event> events_;
  std::uint64_t dropped_ = 0;
  std::map<std::array<std::string_view, 4>, totals> totals_;  // by operation, route and reasons
};

}  // namespace gapless::detail
