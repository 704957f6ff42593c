// What the solver asks of a device: memory, three kernels and a clock.
//
// On a GPU every call is enqueued on one non-blocking stream, and returns at once unless it says
// otherwise. On the CPU it is finished when it returns.
#pragma once

#include <cstddef>
#include <gapless/gapless.hpp>
#include <memory>
#include <vector>

#include "stencil.hpp"

namespace fwi {

template <class T>
using device_array = std::unique_ptr<T[], void (*)(void*)>;

class backend {
 public:
  virtual ~backend() = default;

  [[nodiscard]] virtual gapless::device device() const = 0;
  [[nodiscard]] virtual gapless::stream_ref stream() const = 0;

  virtual void step(step_args const& args) = 0;
  virtual void inject(inject_args const& args) = 0;
  virtual void record(record_args const& args) = 0;

  virtual void zero(void* to, std::size_t bytes) = 0;
  virtual void copy(void* to, void const* from, std::size_t bytes) = 0;

  /// Waits for all work so far.
  virtual void wait() = 0;

  /// Notes the time at which the device gets here.
  virtual void mark() = 0;

  /// Waits, then hands over the marks, in seconds since the first of them.
  [[nodiscard]] virtual std::vector<double> take_marks() = 0;

  /// Zeroed. Allocating and freeing may wait, so neither happens inside a sweep.
  template <class T>
  [[nodiscard]] device_array<T> allocate(std::size_t count) {
    auto bytes = allocate_bytes(count * sizeof(T));
    zero(bytes.get(), count * sizeof(T));
    return {reinterpret_cast<T*>(bytes.release()), bytes.get_deleter()};
  }

  /// Waits.
  template <class T>
  [[nodiscard]] device_array<T> upload(std::vector<T> const& values) {
    auto array = allocate<T>(values.size());
    copy(array.get(), values.data(), values.size() * sizeof(T));
    wait();
    return array;
  }

  /// Waits.
  [[nodiscard]] std::vector<float> download(float const* from, std::size_t count) {
    std::vector<float> values(count);
    copy(values.data(), from, count * sizeof(float));
    wait();
    return values;
  }

 private:
  [[nodiscard]] virtual device_array<std::byte> allocate_bytes(std::size_t bytes) = 0;
};

[[nodiscard]] std::unique_ptr<backend> make_cpu_backend();

/// Defined only in a build with CUDA.
[[nodiscard]] std::unique_ptr<backend> make_cuda_backend();

}  // namespace fwi
