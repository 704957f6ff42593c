// Best-fit bookkeeping of address ranges. It never touches them, so they may be on any device.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <span>
#include <vector>

namespace gapless::detail {

/// Not thread-safe. Each call takes logarithmic time.
class range_heap {
 public:
  /// No range ever spans two extents, even if they touch.
  void add_extent(std::span<std::byte> extent);

  /// Forgets the extents that are wholly free, and returns them.
  [[nodiscard]] std::vector<std::span<std::byte>> remove_idle_extents();

  /// Null if no free range is large enough.
  [[nodiscard]] std::byte* take(std::size_t bytes);

  void give_back(std::span<std::byte> range);

  [[nodiscard]] std::map<std::byte*, std::size_t> const& extents() const { return extents_; }

 private:
  using free_ranges = std::map<std::byte*, std::size_t>;

  void insert(std::byte* start, std::size_t bytes);
  void erase(free_ranges::iterator range);

  std::map<std::byte*, std::size_t> extents_;
  free_ranges by_start_;
  std::set<std::pair<std::size_t, std::byte*>> by_size_;
};

}  // namespace gapless::detail
