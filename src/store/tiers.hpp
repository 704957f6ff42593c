// The tiers in which a store keeps frames, each of which is an allocator with a budget. Every class
// here is thread-safe unless it says otherwise.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>

#include "core/system.hpp"
#include "memory/pinned_arena.hpp"
#include "simt/portable.hpp"

namespace gapless::detail {

/// The memory or file space for one frame. It returns to its tier when the last reference is
/// dropped.
struct allocation {
  std::vector<std::span<std::byte>> parts;  ///< Its ranges of memory. Empty if it is in a file.
  bool is_on_gpu = false;

  std::filesystem::path spill{};          ///< The spill file that it is in, if any.
  std::shared_ptr<input_file> archive{};  ///< The persisted store that it is in, if any.
  u64 file = 0;                           ///< The number of the spill file.
  u64 offset = 0;
  u64 checksum = 0;
  u64 bytes = 0;  ///< The size that was requested, or 0 until the tier has granted it.
};

using allocation_ptr = std::shared_ptr<allocation>;

class tier {
 public:
  explicit tier(u64 budget) : budget_{budget} {}
  virtual ~tier() = default;

  /// Returns null if there is no room. It may be slow, unless `is_ready_for` is true for that size.
  [[nodiscard]] virtual allocation_ptr allocate(u64 bytes) = 0;
  [[nodiscard]] virtual bool is_ready_for(u64 /*bytes*/) const { return true; }

  /// The total requested size of the live allocations, without any rounding.
  [[nodiscard]] u64 used() const { return used_; }
  [[nodiscard]] u64 budget() const { return budget_; }

 protected:
  /// Makes an allocation that holds nothing yet. A tier calls this before it reserves any space, so
  /// that a `bad_alloc` cannot leak that space.
  [[nodiscard]] allocation_ptr empty_allocation();
  [[nodiscard]] allocation_ptr grant(allocation_ptr room, u64 bytes) noexcept;

 private:
  /// Runs when the last reference to an allocation is dropped, and must not allocate.
  virtual void deallocate(allocation const& released) noexcept = 0;

  u64 budget_;
  std::atomic<u64> used_{0};
};

/// A part of the memory that the store reserved when it was created. Each allocation is one
/// contiguous range.
class fixed_area final : public tier {
 public:
  fixed_area(std::span<std::byte> memory, bool is_on_gpu);
  [[nodiscard]] allocation_ptr allocate(u64 bytes) override;

 private:
  void deallocate(allocation const& released) noexcept override;

  bool is_on_gpu_;
  std::mutex mutex_;
  range_heap<std::byte*> heap_;
};

/// The host tier of a store on a GPU, which grows by equal extents. A frame is split into parts
/// that any extent can hold, so no extent ever has to be unpinned. Only one thread may allocate
/// from it.
class pinned_area final : public tier {
 public:
  pinned_area(u64 budget, bool pins)
      : tier{budget},
        arena_{{.budget = budget, .pins = pins, .least_extent = pinned_arena::extent_bytes}} {}
  [[nodiscard]] allocation_ptr allocate(u64 bytes) override;
  [[nodiscard]] bool is_ready_for(u64 bytes) const override;

 private:
  using clock = std::chrono::steady_clock;

  [[nodiscard]] std::byte* allocate_part(u64 bytes);
  void deallocate(allocation const& released) noexcept override;

  pinned_arena arena_;
  clock::time_point next_try_{};  // after a failure to pin, it does not grow until then
};

/// The host tier of a store on the CPU, which decodes a frame where it is. Only one thread may
/// allocate from it.
class heap_area final : public tier {
 public:
  using tier::tier;
  [[nodiscard]] allocation_ptr allocate(u64 bytes) override;

 private:
  void deallocate(allocation const& released) noexcept override;
};

}  // namespace gapless::detail
