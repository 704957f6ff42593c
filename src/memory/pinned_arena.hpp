// The memory of a pinned pool: extents that are pinned one at a time, and the blocks in them.
//
// cudaHostAlloc holds a driver lock while it faults in and pins every page, which freezes other
// threads' launches. Here the pages are mapped and touched first, huge where possible, and the lock
// is held only to register one extent. A block never spans two, as the driver would not copy it.
//
// Where a GPU cannot use the host's address of registered memory, extents do come from
// cudaHostAlloc.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <vector>

#include "gapless/pinned_pool.hpp"
#include "memory/range_heap.hpp"

namespace gapless::detail {

class pinned_arena {
 public:
  static constexpr std::size_t extent_bytes = std::size_t{16} << 20;

  /// With `least_extent` = `extent_bytes` and no larger block, it never needs `shrink`.
  pinned_arena(std::size_t budget, std::size_t least_extent, bool pins);
  pinned_arena(pinned_arena const&) = delete;
  pinned_arena& operator=(pinned_arena const&) = delete;
  ~pinned_arena();

  /// What a request really takes.
  [[nodiscard]] static std::size_t block_bytes(std::size_t bytes);

  /// From what is already pinned, or null. Makes no CUDA call, like the next.
  [[nodiscard]] std::byte* take(std::size_t bytes);
  void give_back(std::span<std::byte> block) noexcept;

  /// Pins more if it must. Null if the budget does not allow that.
  [[nodiscard]] std::byte* take_or_grow(std::size_t bytes);

  void reserve(std::size_t bytes);

  /// Unpins the extents that hold no block, which waits for running kernels. False if there are
  /// none.
  bool shrink();

  void set_budget(std::size_t bytes);
  [[nodiscard]] pinned_usage usage() const;

  /// Kept for the owner: the bytes that will come back when their streams get there.
  std::atomic<std::size_t> pending{0};

 private:
  static constexpr std::size_t small_bytes = std::size_t{256} << 10;
  static constexpr std::size_t small_classes = 81;

  [[nodiscard]] std::byte* take_locked(std::size_t bytes);
  void merge_spares();
  void grow(std::unique_lock<std::mutex>& lock, std::size_t bytes);
  [[nodiscard]] std::span<std::byte> pin(std::size_t bytes) const;
  void unpin(std::span<std::byte> extent) const noexcept;

  std::size_t least_extent_;
  bool pins_;

  mutable std::mutex mutex_;
  std::condition_variable grown_;
  bool is_growing_ = false;
  pinned_usage usage_;
  range_heap<std::byte*> heap_;
  std::array<std::vector<std::byte*>, small_classes> spares_;  // small blocks, not yet merged
};

}  // namespace gapless::detail
