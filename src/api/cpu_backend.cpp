#include <algorithm>
#include <cstring>
#include <new>

#include "api/backend.hpp"
#include "codec/lossless/cpu.hpp"
#include "core/driver.hpp"
#include "core/fail.hpp"
#include "core/thread_pool.hpp"
#include "frame/verify.hpp"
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
    return data;
  }

  void deallocate(void* data, std::size_t /*bytes*/, stream_ref /*stream*/) noexcept override {
    ::operator delete(data, alignment);
  }

 private:
  static constexpr std::align_val_t alignment{64};
};

/// Calls run(job, threads) for each job. Small jobs get a thread each, side by side; large ones get
/// all threads, one after another.
template <class Job, class Run>
void run_jobs(std::span<Job const> jobs, u64 Job::* bytes, unsigned threads, Run const& run) {
  constexpr u64 large_bytes = 4 << 20;
  if (jobs.size() == 1) return run(jobs.front(), threads);
  parallel_for(jobs.size(), threads, [&](std::size_t i) {
    if (jobs[i].*bytes < large_bytes) run(jobs[i], 1);
  });
  for (Job const& job : jobs) {
    if (job.*bytes >= large_bytes) run(job, threads);
  }
}

class cpu final : public backend {
 public:
  [[nodiscard]] device where() const noexcept override { return device::cpu(); }
  timeline* progress() noexcept override { return nullptr; }
  std::shared_ptr<allocator> default_allocator() override { return std::make_shared<heap>(); }

  buffer allocate(std::shared_ptr<allocator> const& source, std::size_t bytes,
                  stream_ref stream) override {
    auto* const data = static_cast<std::byte*>(source->allocate(bytes, stream));
    return buffer_access::make({data, bytes}, where(), stream,
                               [=](stream_ref home) { source->deallocate(data, bytes, home); });
  }

  std::shared_ptr<u64> shared_word() override { return std::make_shared<u64>(0); }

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

  void copy_out(void* to, void const* from, std::size_t bytes) override {
    if (bytes != 0) std::memmove(to, from, bytes);
  }

  void encode(std::span<encode_job const> jobs, context_options const& setup,
              stream_ref /*stream*/) override {
    run_jobs(jobs, &encode_job::input_bytes, setup.threads, lossless::encode_on_cpu);
  }

  void decode(std::span<decode_job const> jobs, selection const& kept, context_options const& setup,
              stream_ref /*stream*/) override {
    run_jobs(jobs, &decode_job::array_bytes, setup.threads,
             [&](decode_job const& job, unsigned threads) {
               lossless::decode_on_cpu(job, kept, threads);
             });
  }

  void verify(expected_frame const& frame, context_options const& setup,
              stream_ref /*stream*/) override {
    verify_on_cpu(frame, setup.threads);
  }

  void raise_faults_of(u32 /*owner*/) override {}
  void wait_and_raise_faults(stream_ref /*stream*/) override {}
};

}  // namespace

backend& cpu_backend() {
  static auto* const only = new cpu;  // frames in static storage may outlive a static one
  return *only;
}

}  // namespace gapless::detail
