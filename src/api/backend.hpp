// What differs between the CPU and a GPU, behind one interface. Arguments have been checked.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "api/batches.hpp"
#include "gapless/context.hpp"
#include "memory/stream_tracker.hpp"

namespace gapless::detail {

class backend {
 public:
  /// The one back end of a device. It is set up on first use and lives until the process ends.
  [[nodiscard]] static backend& of(gapless::device device);

  virtual ~backend() = default;

  [[nodiscard]] virtual gapless::device device() const noexcept = 0;

  /// Null on the CPU, where a call has finished when it returns.
  [[nodiscard]] virtual stream_tracker* tracker() noexcept = 0;

  /// Makes this device current on the calling thread, until that thread drops the result.
  [[nodiscard]] virtual std::shared_ptr<void> make_current() = 0;

  /// A new non-blocking stream of the highest priority. Null on the CPU.
  [[nodiscard]] virtual std::shared_ptr<CUstream_st> make_stream() = 0;

  // Memory.
  [[nodiscard]] virtual std::shared_ptr<allocator> default_allocator() = 0;
  [[nodiscard]] virtual buffer allocate(std::shared_ptr<allocator> const& source, std::size_t bytes,
                                        stream_ref stream) = 0;

  /// Returns to the driver what the default allocator holds unused. It may wait for the device.
  virtual void trim() noexcept = 0;

  /// A value that this device can write and the host can read.
  template <class T>
  [[nodiscard]] std::shared_ptr<T> share(T const& initial) {
    std::shared_ptr<void> const memory = shared_bytes(sizeof(T));
    return {memory, new (memory.get()) T{initial}};
  }

  /// Throws if this device cannot use `address`, which the message calls `role`.
  virtual void require_reachable(void const* address, char const* role, stream_ref stream) = 0;

  /// Enqueues a copy into this device's memory. On the CPU, `from` must be host memory.
  virtual void copy_in(void* to, void const* from, std::size_t bytes, stream_ref stream) = 0;

  /// Enqueues the zeroing of this device's memory.
  virtual void clear(void* data, std::size_t bytes, stream_ref stream) = 0;

  /// Copies finished bytes to the host, and waits only for that copy.
  virtual void copy_out(void* to, void const* from, std::size_t bytes) = 0;

  /// Enqueues a copy between two layouts on this device.
  virtual void copy_strided(array_pair const& pair, context_options const& context_opts,
                            stream_ref stream) = 0;

  /// Calls `work` with what a driver needs. Its scratch lasts until the stream has passed all of
  /// it.
  virtual void run(context_options const& context_opts, stream_ref stream,
                   std::function<void(codec_call const&)> const& work) = 0;

  // Work. No batch is empty.
  virtual void multiply_dense(product_operands const& product, void const* weights,
                              codec_call const& call) = 0;
  virtual void encode(encode_batch& batch, context_options const& context_opts,
                      stream_ref stream) = 0;
  virtual void decode(decode_batch& batch, context_options const& context_opts,
                      stream_ref stream) = 0;
  virtual void decode_chunks(foreign_chunks const& batch, bool is_trusted,
                             context_options const& context_opts, stream_ref stream) = 0;
  virtual void measure(measure_job const& job, context_options const& context_opts,
                       stream_ref stream) = 0;
  virtual void find_range(descriptor const& desc, strided_array const& values, value_range* range,
                          context_options const& context_opts, stream_ref stream) = 0;
  virtual void verify(expected_frame const& frame, context_options const& context_opts,
                      stream_ref stream) = 0;

  // Faults that finished work has found.
  virtual void raise_faults_of(u32 owner) = 0;
  virtual void wait_and_raise_faults(stream_ref stream) = 0;

 private:
  [[nodiscard]] virtual std::shared_ptr<void> shared_bytes(std::size_t bytes) = 0;
};

[[nodiscard]] backend& cpu_backend();

/// Defined only in a build with CUDA.
[[nodiscard]] backend& gpu_backend(int ordinal);

/// Whether any GPU has been set up, so that a query of CUDA makes no context. Defined only in a
/// build with CUDA.
[[nodiscard]] bool any_gpu_is_in_use() noexcept;

}  // namespace gapless::detail
