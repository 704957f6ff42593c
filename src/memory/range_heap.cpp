#include "memory/range_heap.hpp"

namespace gapless::detail {

void range_heap::insert(std::byte* start, std::size_t bytes) {
  by_start_.emplace(start, bytes);
  by_size_.emplace(bytes, start);
}

void range_heap::erase(free_ranges::iterator range) {
  by_size_.erase({range->second, range->first});
  by_start_.erase(range);
}

void range_heap::add_extent(std::span<std::byte> extent) {
  extents_.emplace(extent.data(), extent.size());
  insert(extent.data(), extent.size());
}

std::vector<std::span<std::byte>> range_heap::remove_idle_extents() {
  std::vector<std::span<std::byte>> idle;
  for (auto const& [start, bytes] : extents_) {
    if (by_size_.contains({bytes, start})) idle.emplace_back(start, bytes);
  }
  for (std::span<std::byte> const extent : idle) {
    erase(by_start_.find(extent.data()));
    extents_.erase(extent.data());
  }
  return idle;
}

std::byte* range_heap::take(std::size_t bytes) {
  auto const best = by_size_.lower_bound({bytes, nullptr});
  if (best == by_size_.end()) return nullptr;
  auto const [size, start] = *best;
  by_size_.erase(best);
  by_start_.erase(start);
  if (size > bytes) insert(start + bytes, size - bytes);
  return start;
}

void range_heap::give_back(std::span<std::byte> range) {
  std::byte* start = range.data();
  std::byte* end = start + range.size();
  auto const next = by_start_.lower_bound(start);
  if (next != by_start_.begin()) {
    auto const previous = std::prev(next);
    if (previous->first + previous->second == start && !extents_.contains(start)) {
      start = previous->first;
      erase(previous);
    }
  }
  if (next != by_start_.end() && next->first == end && !extents_.contains(end)) {
    end += next->second;
    erase(next);
  }
  insert(start, end - start);
}

}  // namespace gapless::detail
