// Pinned host memory that is cheap to take and to give back.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "gapless/memory.hpp"

namespace gapless {

namespace detail {
class pinned_arena;
}

/// What a `pinned_pool` holds, in bytes.
struct pinned_usage {
  std::size_t budget = 0;
  std::size_t pinned = 0;   ///< The bytes that have been taken from the system.
  std::size_t in_use = 0;   ///< The part of `pinned` that is in allocated blocks.
  std::size_t pending = 0;  ///< The part of `in_use` that was freed on a stream and awaits it.
};

/// A pool that pins memory as it needs it, up to a budget. Every GPU can access its blocks at their
/// host addresses. On a machine without a GPU it holds ordinary memory. Any number of threads may
/// share it.
///
/// The destructor unpins the memory, which waits for running kernels, so a pool should be
/// long-lived. A block that was freed on a stream stays valid until the stream has passed that
/// point. Every other block becomes invalid when the pool is destroyed.
class pinned_pool final : public allocator {
 public:
  /// `budget` is the most bytes that it may pin.
  explicit pinned_pool(std::size_t budget);
  pinned_pool(pinned_pool const&) = delete;
  pinned_pool& operator=(pinned_pool const&) = delete;
  ~pinned_pool() override;

  /// Returns a block that no earlier work is still using, so the host may write to it at once. Its
  /// address and size are multiples of 64, and beyond that rounding it is at most an eighth larger
  /// than `bytes`. If the budget is spent, this waits for blocks that were freed on a stream, and
  /// throws `errc::over_budget` if they are not enough.
  [[nodiscard]] void* allocate(std::size_t bytes);
  [[nodiscard]] void* allocate(std::size_t bytes, stream_ref /*stream*/) override {
    return allocate(bytes);
  }

  /// Frees a block that no work is using any more. `bytes` must be the size that was passed to
  /// `allocate`. This makes no CUDA call.
  void deallocate(void* data, std::size_t bytes) noexcept;

  /// Frees a block once `stream` has passed this point or, under capture, once the graph has been
  /// destroyed. Does not wait.
  void deallocate(void* data, std::size_t bytes, stream_ref stream) noexcept override;

  /// Frees many blocks on `stream`, with a single event for all of them.
  void deallocate_many(std::span<std::span<std::byte> const> blocks, stream_ref stream) noexcept;

  /// Pins memory until the pool holds `bytes`. The reserved memory serves blocks of up to 16 MiB.
  /// Throws `errc::over_budget` if `bytes` is larger than the budget.
  void reserve(std::size_t bytes);

  [[nodiscard]] pinned_usage usage() const;

 private:
  std::shared_ptr<detail::pinned_arena> arena_;
};

}  // namespace gapless
