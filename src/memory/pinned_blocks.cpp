#include "memory/pinned_blocks.hpp"

#include <algorithm>
#include <bit>

#include "core/cuda.hpp"

namespace gapless::detail {

pinned_blocks& pinned_blocks::shared() {
  static auto* const only = new pinned_blocks;
  return *only;
}

std::shared_ptr<void> pinned_blocks::take(std::size_t bytes) {
  constexpr std::size_t slab_bytes = std::size_t{2} << 20;
  std::size_t const size = std::bit_ceil(std::max<std::size_t>(bytes, 16));
  auto& spare = spare_[static_cast<std::size_t>(std::countr_zero(size))];

  void* block = nullptr;
  std::unique_lock lock{mutex_};
  if (!spare.empty()) {
    block = spare.back();
    spare.pop_back();
  } else {
    if (unused_.size() < size) {
      relaxed_capture_scope const relaxed;
      std::size_t const grown = std::max(size, slab_bytes);
      void* slab = nullptr;
      check_cuda(cudaHostAlloc(&slab, grown, cudaHostAllocMapped | cudaHostAllocPortable),
                 "pinning host memory");
      unused_ = {static_cast<std::byte*>(slab), grown};
    }
    block = unused_.data();
    unused_ = unused_.subspan(size);
  }
  lock.unlock();

  return {block, [this, &spare](void* returned) {
            std::scoped_lock const guard{mutex_};
            spare.push_back(returned);
          }};
}

}  // namespace gapless::detail
