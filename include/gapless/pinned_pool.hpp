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

struct pinned_usage {
  std::size_t budget = 0;
  std::size_t pinned = 0;   ///< Taken from the system.
  std::size_t in_use = 0;   ///< Of that, in blocks...
  std::size_t pending = 0;  ///< ...of which these wait for a stream.
};

/// A pool that pins memory as it needs it, up to a budget. Every GPU reaches its blocks at the
/// host's address. Without a GPU it holds ordinary memory. Any number of threads may share it.
///
/// The destructor unpins, which waits for running kernels, so keep a pool for long. Blocks that
/// were given back on a stream stay valid until it has passed; all others end with the pool.
class pinned_pool final : public allocator {
 public:
  explicit pinned_pool(std::size_t budget);
  pinned_pool(pinned_pool const&) = delete;
  pinned_pool& operator=(pinned_pool const&) = delete;
  ~pinned_pool() override;

  /// A block that no earlier work still uses, so the host may write to it at once. It is aligned to
  /// 64, and at most an eighth larger than asked. If the budget is spent, this waits for blocks
  /// that were given back on a stream, and throws `errc::over_budget` if they are not enough.
  [[nodiscard]] void* allocate(std::size_t bytes);
  [[nodiscard]] void* allocate(std::size_t bytes, stream_ref /*stream*/) override {
    return allocate(bytes);
  }

  /// Gives back a block that nothing uses any more, with the size that was asked for. Makes no CUDA
  /// call.
  void deallocate(void* data, std::size_t bytes) noexcept;

  /// Gives back a block once `stream` has passed this point, or once the graph capturing it has
  /// gone.
  void deallocate(void* data, std::size_t bytes, stream_ref stream) noexcept override;

  /// The same for many, at the cost of one.
  void deallocate_many(std::span<std::span<std::byte> const> blocks, stream_ref stream) noexcept;

  /// Pins until the pool holds `bytes`, in pieces that serve blocks of up to 16 MiB.
  void reserve(std::size_t bytes);

  [[nodiscard]] pinned_usage usage() const;

 private:
  std::shared_ptr<detail::pinned_arena> arena_;
};

}  // namespace gapless
