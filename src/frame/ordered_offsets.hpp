// The CPU's counterpart of simt/lookback_scan.cuh. A group of tiles waits until the earlier groups
// have given their sizes, but not until they have woken up, which would make a chain of wake-ups.
#pragma once

#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

#include "simt/portable.hpp"

namespace gapless::detail {

/// Hands out the frame's space to groups of tiles in order.
class ordered_offsets {
 public:
  ordered_offsets(u64 groups, u64 start) : slots_(groups, no_size), end_{start} {}

  /// Reserves `bytes` for `group` and returns their offset. Waits until all earlier groups have
  /// called it.
  u64 take(u64 group, u64 bytes) {
    std::unique_lock lock{mutex_};
    slots_[group] = bytes;
    if (group == placed_) {
      for (; placed_ < slots_.size() && slots_[placed_] != no_size; ++placed_)
        end_ += std::exchange(slots_[placed_], end_);
      advanced_.notify_all();
    }
    advanced_.wait(lock, [&] { return placed_ > group; });
    return slots_[group];
  }

  [[nodiscard]] u64 end() const { return end_; }

 private:
  static constexpr u64 no_size = ~u64{0};

  std::mutex mutex_;
  std::condition_variable advanced_;
  std::vector<u64> slots_;  // the offsets of the groups before `placed_`, and the others' sizes
  u64 placed_ = 0;
  u64 end_;
};

}  // namespace gapless::detail
