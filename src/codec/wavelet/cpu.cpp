// The CPU driver. Threads take ranges of each pass's work items, and run the same code as the
// kernels.

#include <memory>

#include "codec/common/range.hpp"
#include "codec/wavelet/cpu_lifting.hpp"
#include "codec/wavelet/decode.hpp"
#include "codec/wavelet/drivers.hpp"
#include "codec/wavelet/encode.hpp"
#include "core/cpu_floats.hpp"
#include "core/fail.hpp"
#include "core/thread_pool.hpp"

namespace gapless::detail::wavelet {
namespace {

class cpu_runner {
 public:
  explicit cpu_runner(unsigned threads) : threads_{threads} {}

  [[nodiscard]] u32 concurrent_blocks() const { return threads_; }

  static void clear(void* data, u64 bytes) { std::memset(data, 0, bytes); }

  void find_range(common::encode_job const& job, value_range* range) const {
    *range = common::range_on_cpu(job, threads_);
  }

  template <class Pass>
  void by_warps(Pass const& pass, u32 work_items) const {
    on_threads<Pass>(work_items, [&](auto& memory, u32 work_index) {
      return run_item(pass, serial_warp{}, memory, coders_for<Pass>(tables_), tables_.cosines,
                      work_index);
    });
  }

  template <class Pass>
  void by_blocks(Pass const& pass, u32 work_items) const {
    on_threads<Pass>(work_items, [&](auto& memory, u32 work_index) {
      pass(serial_lifting_block{}, memory, work_index);
      return errc::ok;
    });
  }

 private:
  template <class Pass, class Body>
  void on_threads(u32 work_items, Body const& body) const {
    u32 const grain_size = max(work_items / (8 * threads_), 1);
    parallel_for_ranges(work_items, grain_size, threads_, [&](u32 first, u32 end) {
      auto const memory = std::make_unique<typename Pass::memory>();
      raise_frame_fault(with_exact_floats([&] {
        errc fault = errc::ok;
        for (u32 work_index = first; work_index < end && fault == errc::ok; ++work_index)
          fault = body(*memory, work_index);
        return fault;
      }));
    });
  }

  common::fixed_tables const& tables_ = common::host_tables();
  unsigned threads_;
};

void encode_on_cpu(std::span<encode_request const> requests, codec_call const& call) {
  u8* const scratch = scratch_for(requests, &codec_sizes::encoder_scratch_bytes, call.memory);
  cpu_runner run{call.threads};
  for (encode_request const& request : requests)
    encode_frame(run, common::job_for(request), scratch);
}

void decode_on_cpu(std::span<decode_request const> requests, codec_call const& call) {
  u8* const scratch = scratch_for(requests, &codec_sizes::decoder_scratch_bytes, call.memory);
  cpu_runner run{call.threads};
  for (decode_request const& request : requests)
    decode_frame(run, common::job_for(request), common::cells_of(request), request.level, scratch);
}

}  // namespace

constinit codec_driver const cpu_driver{
    .encode = encode_on_cpu, .decode = decode_on_cpu, .find_range = common::find_range_on_cpu};

}  // namespace gapless::detail::wavelet
