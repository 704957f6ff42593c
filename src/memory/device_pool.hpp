// The default allocator on a GPU.
#pragma once

#include "core/cuda.hpp"
#include "gapless/memory.hpp"

namespace gapless::detail {

/// One of CUDA's stream-ordered pools, apart from the device's default one so that its settings
/// touch nobody else. Never destroyed.
class device_pool final : public allocator {
 public:
  explicit device_pool(int ordinal);

  [[nodiscard]] void* allocate(std::size_t bytes, stream_ref stream) override;
  void deallocate(void* data, std::size_t bytes, stream_ref stream) noexcept override;

 private:
  cudaMemPool_t pool_ = nullptr;
};

}  // namespace gapless::detail
