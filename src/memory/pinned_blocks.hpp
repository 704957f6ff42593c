// Small blocks of mapped host memory: frame lengths, fault reports and batch tables.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace gapless::detail {

/// Freeing pinned memory waits for running kernels, so blocks are reused and never given back.
/// Never destroyed.
class pinned_blocks {
 public:
  [[nodiscard]] static pinned_blocks& shared();

  /// Uninitialised memory that the host and every GPU reach at the same address.
  [[nodiscard]] std::shared_ptr<void> take(std::size_t bytes);

 private:
  std::mutex mutex_;
  std::array<std::vector<void*>, 64> spare_;  // by the logarithm of their size
  std::span<std::byte> unused_;
};

}  // namespace gapless::detail
