#include <algorithm>
#include <cstring>
#include <new>

#include "api/backend.hpp"
#include "copy/strided.hpp"
#include "core/driver.hpp"
#include "core/fail.hpp"
#include "core/system.hpp"
#include "frame/verify.hpp"
#include "linear/dense.hpp"
#include "memory/buffer_access.hpp"

namespace gapless::detail {
namespace {

class heap final : public allocator {
 public:
  void* allocate(std::size_t bytes, stream_ref /*stream*/) override {
    void* const data = ::operator new(bytes, alignment, std::nothrow);
    if (data == nullptr) {
      fail(errc::out_of_memory, "the host has no room for another ", bytes, " bytes");
    }
    prefer_huge_pages(data, bytes);
    return data;
  }

  void deallocate(void* data, std::size_t /*bytes*/, stream_ref /*stream*/) noexcept override {
    ::operator delete(data, alignment);
  }

 private:
  static constexpr std::align_val_t alignment{64};
};

class cpu final : public backend {
 public:
  [[nodiscard]] gapless::device device() const noexcept override { return device::cpu(); }
  stream_tracker* tracker() noexcept override { return nullptr; }
  std::shared_ptr<allocator> default_allocator() override { return std::make_shared<heap>(); }

  buffer allocate(std::shared_ptr<allocator> const& source, std::size_t bytes,
                  stream_ref stream) override {
    auto* const data = static_cast<std::byte*>(source->allocate(bytes, stream));
    return buffer_access::make({data, bytes}, device(), stream,
                               [=](stream_ref home) { source->deallocate(data, bytes, home); });
  }

  void trim() noexcept override {}

  void require_reachable([[maybe_unused]] void const* address, [[maybe_unused]] char const* role,
                         stream_ref /*stream*/) override {
#if GAPLESS_WITH_CUDA
    if (any_gpu_is_in_use() && gpu_holding(address) >= 0) {
      fail(errc::invalid_argument, role, " is in GPU memory, but this context runs on the CPU");
    }
#endif
  }

  void copy_in(void* to, void const* from, std::size_t bytes, stream_ref /*stream*/) override {
    copy_out(to, from, bytes);
  }

  void clear(void* data, std::size_t bytes, stream_ref /*stream*/) override {
    std::memset(data, 0, bytes);
  }

  void copy_out(void* to, void const* from, std::size_t bytes) override {
    if (bytes != 0) std::memmove(to, from, bytes);
  }

  std::shared_ptr<void> make_current() override { return nullptr; }
  std::shared_ptr<CUstream_st> make_stream() override { return nullptr; }

  void copy_strided(array_pair const& pair, context_options const& context_opts,
                    stream_ref /*stream*/) override {
    copy_strided_on_cpu({&pair, 1}, context_opts.threads);
  }

  void run(context_options const& context_opts, stream_ref /*stream*/,
           std::function<void(codec_call const&)> const& work) override {
    call here{*this, context_opts};
    work({here, context_opts.threads});
  }

  void multiply_dense(product_operands const& product, void const* weights,
                      codec_call const& here) override {
    multiply_dense_on_cpu(product, weights, here.threads);
  }

  void encode(encode_batch& batch, context_options const& context_opts,
              stream_ref /*stream*/) override {
    call here{*this, context_opts};
    copy_strided_on_cpu(batch.stage(here).before, context_opts.threads);
    for (auto const& [codec, requests] : batch.groups)
      codec->cpu->encode(requests, {here, context_opts.threads});
  }

  void decode(decode_batch& batch, context_options const& context_opts,
              stream_ref /*stream*/) override {
    call here{*this, context_opts};
    staged_copies const copies = batch.stage(here);
    copy_strided_on_cpu(copies.before, context_opts.threads);
    for (auto const& [codec, requests] : batch.groups)
      codec->cpu->decode(requests, {here, context_opts.threads});
    copy_strided_on_cpu(copies.after, context_opts.threads);
  }

  void decode_chunks(foreign_chunks const& batch, bool /*is_trusted*/,
                     context_options const& context_opts, stream_ref /*stream*/) override {
    call here{*this, context_opts};
    entry_of(batch.format).cpu->decode_chunks(batch, {here, context_opts.threads});
  }

  void measure(measure_job const& job, context_options const& context_opts,
               stream_ref /*stream*/) override {
    measure_on_cpu(job, context_opts.threads);
  }

  void find_range(descriptor const& desc, strided_array const& values, value_range* range,
                  context_options const& context_opts, stream_ref /*stream*/) override {
    call here{*this, context_opts};
    entry_of(desc).cpu->find_range(desc, values, range, {here, context_opts.threads});
  }

  void verify(expected_frame const& frame, context_options const& context_opts,
              stream_ref /*stream*/) override {
    verify_on_cpu(frame, context_opts.threads);
  }

  void raise_faults_of(u32 /*owner*/) override {}
  void wait_and_raise_faults(stream_ref /*stream*/) override {}

 private:
  class call final : public call_memory {
   public:
    call(cpu& owner, context_options const& context_opts) : cpu_{owner}, options_{context_opts} {}

    void* scratch(std::size_t bytes) override {
      return scratch_.emplace_back(cpu_.allocate(options_.allocator, bytes, {})).data();
    }

   private:
    void const* upload_bytes(std::span<std::byte const> bytes) override {
      return std::memcpy(scratch(bytes.size()), bytes.data(), bytes.size());
    }

    cpu& cpu_;
    context_options const& options_;
    std::vector<buffer> scratch_;
  };

  std::shared_ptr<void> shared_bytes(std::size_t bytes) override {
    return std::make_shared<vec16[]>(ceil_div(bytes, vec_bytes));
  }
};

}  // namespace

backend& cpu_backend() {
  static auto* const only = new cpu;  // frames in static storage may outlive a static one
  return *only;
}

}  // namespace gapless::detail
