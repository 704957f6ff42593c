#include "gapless/memory_resource.hpp"

#include <gtest/gtest.h>

#include <memory_resource>
#include <numeric>
#include <vector>

#include "gapless/context.hpp"

namespace gapless {
namespace {

/// It has the form of a reference to one of RMM's resources.
struct counted_resource {
  std::size_t* bytes_in_use;

  void* allocate(CUstream_st* /*stream*/, std::size_t bytes, std::size_t alignment) const {
    *bytes_in_use += bytes;
    return std::pmr::new_delete_resource()->allocate(bytes, alignment);
  }

  void deallocate(CUstream_st* /*stream*/, void* data, std::size_t bytes,
                  std::size_t alignment) const noexcept {
    *bytes_in_use -= bytes;
    std::pmr::new_delete_resource()->deallocate(data, bytes, alignment);
  }
};

TEST(MemoryResource, HoldsAFrameForAsLongAsTheFrameLives) {
  std::size_t bytes_in_use = 0;
  std::vector<std::int32_t> values(100'000);
  std::iota(values.begin(), values.end(), 0);
  {
    context const cpu{device::cpu(),
                      {.allocator = allocator_from(counted_resource{&bytes_in_use})}};
    compressed_array const frame = cpu.compress({values.data(), dtype::int32, {100'000}}, {}, {});
    EXPECT_GE(bytes_in_use, frame.capacity());
  }
  EXPECT_EQ(bytes_in_use, 0);
}

}  // namespace
}  // namespace gapless
