#include <atomic>
#include <cstring>
#include <vector>

#include "api/backend.hpp"
#include "api/bounce_buffers.hpp"
#include "api/reach.hpp"
#include "copy/gpu_copier.hpp"
#include "copy/strided.hpp"
#include "core/cuda.hpp"
#include "core/driver.hpp"
#include "core/fail.hpp"
#include "core/per_gpu.hpp"
#include "core/tracing.hpp"
#include "core/try_finally.hpp"
#include "frame/fault_log.hpp"
#include "frame/verify.hpp"
#include "gapless/memcpy_async.hpp"
#include "linear/dense.hpp"
#include "memory/buffer_access.hpp"
#include "memory/cuda_tracker.hpp"
#include "memory/device_pool.hpp"
#include "memory/other_caches.hpp"
#include "memory/pinned_blocks.hpp"

namespace gapless::detail {
namespace {

std::atomic<bool> any_gpu_in_use{false};

/// 24 bits that stand for a stream in a fault. A graph may be replayed on any.
u32 tag_of(stream_id id) {
  return id.capture != 0 ? any_stream : static_cast<u32>(id.stream % 0xFFFFFF) + 1;
}

class gpu final : public backend {
 public:
  /// The device must be current.
  explicit gpu(int ordinal)
      : ordinal_{ordinal},
        tracker_{per_gpu<cuda_tracker>::of(ordinal)},
        pool_{std::make_shared<device_pool>(ordinal, make_memory_source(ordinal), tracker_)},
        fault_memory_{pinned_.take(sizeof(fault_set))},
        faults_{*static_cast<fault_set*>(fault_memory_.get())} {
    load_verify_kernels();
    load_strided_copy_kernel();
    load_measure_kernels();
    for (codec_entry const* const entry : all_codecs()) {
      if (entry->gpu != nullptr) entry->gpu->load(ordinal);
      if (entry->without_bound != nullptr) entry->without_bound->gpu->load(ordinal);
    }
    prepare_copies(ordinal);
    check_cuda(cudaStreamCreateWithFlags(&copy_stream_, cudaStreamNonBlocking), "making a stream");

    // The pool's first block and the driver's own fill kernel are both set up on first use.
    std::byte* const first = pool_->source().take(sizeof(u64));
    if (first == nullptr) fail(errc::out_of_memory, "the GPU has no room to set gapless up");
    check_cuda(cudaMemsetAsync(first, 0, sizeof(u64), copy_stream_), "warming up");
    check_cuda(cudaStreamSynchronize(copy_stream_), "warming up");
    pool_->source().give_back({first, sizeof(u64)});
    any_gpu_in_use = true;
  }

  [[nodiscard]] gapless::device device() const noexcept override { return device::cuda(ordinal_); }
  stream_tracker* tracker() noexcept override { return &tracker_; }
  std::shared_ptr<allocator> default_allocator() override { return pool_; }

  buffer allocate(std::shared_ptr<allocator> const& source, std::size_t bytes,
                  stream_ref stream) override {
    device_scope const on_device{ordinal_};
    relaxed_capture_scope const relaxed;

    // Memory for a graph is real memory, not a node that each replay would have to allocate.
    bool const is_captured = is_capturing(stream);
    bool const in_graph_pool = is_captured && source->has_graph_pool(stream);
    stream_ref const home = is_captured && !in_graph_pool ? tracker_.idle_stream() : stream;
    auto* const data = static_cast<std::byte*>(source->allocate(bytes, home));
    buffer made = adopt({data, bytes}, source, home, in_graph_pool);
    if (home != stream) tracker_.synchronize(home);
    return made;
  }

  void trim() noexcept override { pool_->source().trim(); }

  void require_reachable(void const* address, char const* role, stream_ref stream) override {
    device_scope const on_device{ordinal_};
    if (is_capturing(stream)) return;  // a graph's own allocations do not exist yet
    cudaPointerAttributes const found = attributes_of(address);
    require_in_reach({kind_of(found), found.device, found.devicePointer == address}, role, ordinal_,
                     capabilities_of(ordinal_));
  }

  void copy_in(void* to, void const* from, std::size_t bytes, stream_ref stream) override {
    device_scope const on_device{ordinal_};
    relaxed_capture_scope const relaxed;
    traced const trace_scope{"move frame", "engine", bytes, 1, stream};
    check_cuda(memcpy_async(to, from, bytes, stream.get(), batch_call::never),
               "copying to the GPU");
  }

  void clear(void* data, std::size_t bytes, stream_ref stream) override {
    device_scope const on_device{ordinal_};
    check_cuda(cudaMemsetAsync(data, 0, bytes, stream.get()), "clearing memory");
  }

  void copy_out(void* to, void const* from, std::size_t bytes) override {
    device_scope const on_device{ordinal_};
    relaxed_capture_scope const relaxed;
    traced const trace_scope{"move frame", "engine", bytes};
    traced_wait const wait{"the copy itself"};
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, copy_stream_),
               "copying to the host");
    check_cuda(cudaStreamSynchronize(copy_stream_), "copying to the host");
  }

  std::shared_ptr<void> make_current() override { return std::make_shared<device_scope>(ordinal_); }

  std::shared_ptr<CUstream_st> make_stream() override {
    device_scope const on_device{ordinal_};
    relaxed_capture_scope const relaxed;
    constexpr int beyond_the_highest = -100;
    cudaStream_t made = nullptr;
    check_cuda(cudaStreamCreateWithPriority(&made, cudaStreamNonBlocking, beyond_the_highest),
               "making a stream");
    return {made, [ordinal = ordinal_](cudaStream_t ended) {
              device_scope const on_its_device{ordinal};
              cudaStreamDestroy(ended);
            }};
  }

  void copy_strided(array_pair const& pair, context_options const& context_opts,
                    stream_ref stream) override {
    call{*this, context_opts, stream}.run(
        [&](call& here) { copy_strided_on_gpu({&pair, 1}, here, stream); });
  }

  void run(context_options const& context_opts, stream_ref stream,
           std::function<void(codec_call const&)> const& work) override {
    call{*this, context_opts, stream}.run([&](call& here) { work(here.for_codec()); });
  }

  void multiply_dense(product_operands const& product, void const* weights,
                      codec_call const& here) override {
    multiply_dense_on_gpu(product, weights, here);
  }

  void encode(encode_batch& batch, context_options const& context_opts,
              stream_ref stream) override {
    call{*this, context_opts, stream}.run([&](call& here) {
      if (!batch.staging.empty()) copy_strided_on_gpu(batch.stage(here).before, here, stream);
      for (auto const& [codec, requests] : batch.groups)
        gpu_driver_of(*codec).encode(requests, here.for_codec());
    });
  }

  void decode(decode_batch& batch, context_options const& context_opts,
              stream_ref stream) override {
    call{*this, context_opts, stream}.run([&](call& here) {
      staged_copies const copies = batch.stage(here);
      if (!copies.before.empty()) copy_strided_on_gpu(copies.before, here, stream);
      for (auto& [codec, requests] : batch.groups)
        decode_on_gpu(*codec, requests, here.for_codec());
      if (!copies.after.empty()) copy_strided_on_gpu(copies.after, here, stream);
    });
  }

  void decode_chunks(foreign_chunks const& batch, bool is_trusted,
                     context_options const& context_opts, stream_ref stream) override {
    call{*this, context_opts, stream}.run(
        [&](call& here) { decode_on_gpu(batch, is_trusted, here.for_codec()); });
  }

  void measure(measure_job const& job, context_options const& context_opts,
               stream_ref stream) override {
    call{*this, context_opts, stream}.run([&](call& here) { measure_on_gpu(job, here, stream); });
  }

  void find_range(descriptor const& desc, strided_array const& values, value_range* range,
                  context_options const& context_opts, stream_ref stream) override {
    call{*this, context_opts, stream}.run([&](call& here) {
      gpu_driver_of(entry_of(desc)).find_range(desc, values, range, here.for_codec());
    });
  }

  void verify(expected_frame const& frame, context_options const& context_opts,
              stream_ref stream) override {
    call{*this, context_opts, stream}.run([&](call& here) {
      verify_on_gpu(frame, static_cast<u64*>(here.scratch(sizeof(u64))), here.faults(), stream);
    });
  }

  void raise_faults_of(u32 owner) override { faults_.raise_for_frame(owner); }

  void wait_and_raise_faults(stream_ref stream) override {
    {
      traced_wait const wait{"the stream"};
      tracker_.synchronize(stream);
    }
    tracker_.release_completed();
    faults_.raise_for_stream(tag_of(tracker_.identify(stream)));
  }

 private:
  /// One call's enqueueing: it makes the device current and supplies the kernels' memory.
  class call final : public call_memory {
   public:
    call(gpu& owner, context_options const& context_opts, stream_ref stream)
        : gpu_{owner},
          options_{context_opts},
          stream_{stream},
          on_device_{owner.ordinal_},
          id_{owner.tracker_.identify(stream)} {}

    [[nodiscard]] fault_sink faults() const { return gpu_.faults_.sink(tag_of(id_)); }

    [[nodiscard]] codec_call for_codec() { return {*this, 1, gpu_.ordinal_, stream_, faults()}; }

    void* scratch(std::size_t bytes) override {
      return scratch_.emplace_back(gpu_.allocate(options_.allocator, bytes, stream_)).data();
    }

    /// enqueue(this call)
    template <class Enqueue>
    void run(Enqueue const& enqueue) {
      try_finally([&] { enqueue(*this); }, [&] { finish(); });
    }

   private:
    /// Scratch goes back to its allocator in stream order, unless it must be kept for a graph.
    void finish() {
      for (buffer const& used : scratch_) {
        if (id_.capture != 0 && !buffer_access::is_in_graph_pool(used))
          held_.push_back(gpu_.tracker_.deferred_free_ref(used));
      }
      if (held_.empty()) return;
      gpu_.tracker_.keep_alive(stream_, std::make_shared<decltype(held_)>(std::move(held_)));
    }

    void const* upload_bytes(std::span<std::byte const> bytes) override {
      void* const staged = held_.emplace_back(gpu_.pinned_.take(bytes.size())).get();
      std::memcpy(staged, bytes.data(), bytes.size());
      void* const uploaded = scratch(bytes.size());
      gpu_.copy_in(uploaded, staged, bytes.size(), stream_);
      return uploaded;
    }

    gpu& gpu_;
    context_options const& options_;
    stream_ref stream_;
    device_scope on_device_;
    stream_id id_;
    std::vector<buffer> scratch_;
    std::vector<std::shared_ptr<void>> held_;
  };

  std::shared_ptr<void> shared_bytes(std::size_t bytes) override {
    device_scope const on_device{ordinal_};
    return pinned_.take(bytes);
  }

  buffer adopt(std::span<std::byte> bytes, std::shared_ptr<allocator> const& source,
               stream_ref home, bool in_graph_pool = false) {
    auto const give_back = [=, this](stream_ref stream) noexcept {
      device_scope const on_device{ordinal_};
      relaxed_capture_scope const relaxed;
      if (in_graph_pool || !is_capturing(stream))
        return source->deallocate(bytes.data(), bytes.size(), stream);
      try {
        tracker_.keep_alive(
            stream, tracker_.deferred_free_ref(adopt(bytes, source, tracker_.idle_stream())));
      } catch (std::exception const&) {
        return;  // The capture has failed, and the memory has gone back on the idle stream.
      }
    };
    buffer made = buffer_access::make(bytes, device(), home, give_back);
    if (in_graph_pool) buffer_access::set_in_graph_pool(made);
    return made;
  }

  int ordinal_;
  cudaStream_t copy_stream_ = nullptr;
  cuda_tracker& tracker_;
  pinned_blocks& pinned_ = pinned_blocks::shared();
  std::shared_ptr<device_pool> pool_;
  std::shared_ptr<void> fault_memory_;
  fault_log faults_;
};

}  // namespace

backend& gpu_backend(int ordinal) {
  return retry_after_emptying_caches(ordinal, [&]() -> gpu& { return per_gpu<gpu>::of(ordinal); });
}

bool any_gpu_is_in_use() noexcept { return any_gpu_in_use; }

}  // namespace gapless::detail
