// Taking frames and scratch from RMM. This header includes none of RMM's, so it ties you to no
// version of them.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "gapless/memory.hpp"

namespace gapless {

/// An allocator over a stream-ordered memory resource of RMM or CCCL, or over a reference to one,
/// such as `rmm::device_async_resource_ref`. It has `allocate(stream, bytes, alignment)` and
/// `deallocate(stream, data, bytes, alignment)`.
///
/// Lifetime  The allocator keeps `resource`. If that is only a reference, what it refers to must
///           outlive the contexts that use the allocator, and the frames that they have made.
/// Errors    What the resource throws, such as `rmm::out_of_memory`, reaches the caller unchanged.
template <class Resource>
[[nodiscard]] std::shared_ptr<allocator> allocator_from(Resource resource) {
  static constexpr std::size_t alignment = 256;  // the only one that all of RMM's resources give

  class adapter final : public allocator {
   public:
    explicit adapter(Resource&& given) : resource_{std::move(given)} {}

    void* allocate(std::size_t bytes, stream_ref stream) override {
      return resource_.allocate(stream.get(), bytes, alignment);
    }

    void deallocate(void* data, std::size_t bytes, stream_ref stream) noexcept override {
      resource_.deallocate(stream.get(), data, bytes, alignment);
    }

   private:
    Resource resource_;
  };
  return std::make_shared<adapter>(std::move(resource));
}

}  // namespace gapless
