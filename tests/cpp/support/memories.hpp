// Memory of each kind, filled and read by the driver alone.
#pragma once

#include "core/cuda.hpp"
#include "support/rig.hpp"

namespace gapless::test {

inline constexpr memory_kind every_kind[] = {memory_kind::pageable, memory_kind::pinned,
                                             memory_kind::device, memory_kind::managed};

/// Making, reading and dropping one all wait for the device.
class memory_of_kind {
 public:
  memory_of_kind(memory_kind kind, bytes const& content) : kind_{kind}, size_{content.size()} {
    void* data = nullptr;
    if (kind == memory_kind::pageable) {
      memory_ = std::make_shared<std::byte[]>(size_);
    } else if (kind == memory_kind::pinned) {
      detail::check_cuda(cudaMallocHost(&data, size_), "allocating");
      memory_.reset(data, cudaFreeHost);
    } else {
      detail::check_cuda(
          kind == memory_kind::device ? cudaMalloc(&data, size_) : cudaMallocManaged(&data, size_),
          "allocating");
      memory_.reset(data, cudaFree);
    }
    write(content);
  }

  [[nodiscard]] memory_span span(std::size_t start, std::size_t size,
                                 bool states_kind = false) const {
    return {static_cast<std::byte*>(memory_.get()) + start, size,
            states_kind ? kind_ : memory_kind::unknown};
  }
  [[nodiscard]] memory_span span() const { return span(0, size_); }

  void write(bytes const& content) const {
    detail::check_cuda(cudaMemcpy(memory_.get(), content.data(), size_, cudaMemcpyDefault),
                       "filling");
    detail::check_cuda(cudaDeviceSynchronize(), "filling");
  }

  [[nodiscard]] bytes read() const {
    bytes content(size_);
    detail::check_cuda(cudaDeviceSynchronize(), "reading");
    detail::check_cuda(cudaMemcpy(content.data(), memory_.get(), size_, cudaMemcpyDefault),
                       "reading");
    return content;
  }

 private:
  memory_kind kind_;
  std::size_t size_;
  std::shared_ptr<void> memory_;
};

}  // namespace gapless::test
