#include <atomic>

#include "core/avx512.hpp"
#include "core/fail.hpp"
#include "core/thread_pool.hpp"
#include "frame/verify.hpp"

namespace gapless::detail {

#ifdef __x86_64__
GAPLESS_AVX512 static u64 range_checksum_with_avx512(u8 const* bytes, u64 count, u64 offset) {
  return range_checksum(bytes, count, offset);
}
#endif

u64 range_checksum_on_cpu(u8 const* bytes, u64 count, u64 offset) {
#ifdef __x86_64__
  if (has_avx512()) return range_checksum_with_avx512(bytes, count, offset);
#endif
  return range_checksum(bytes, count, offset);
}

u64 checksum_on_cpu(u8 const* frame, u32 header_bytes, u64 frame_bytes, unsigned threads) {
  constexpr u64 task_bytes = 1 << 20;
  std::atomic<u64> sum{0};
  parallel_for_ranges(frame_bytes - header_bytes, task_bytes, threads, [&](u64 first, u64 end) {
    u64 const at = header_bytes + first;
    sum += range_checksum_on_cpu(frame + at, end - first, at);
  });
  return sum;
}

void verify_on_cpu(expected_frame const& frame, unsigned threads) {
  parsed_header const header = check_header(serial_warp{}, frame);
  raise_frame_fault(header.fault);
  if (checksum_on_cpu(frame.bytes, header.header_bytes, header.frame_bytes, threads) !=
      header.checksum) {
    raise_frame_fault(errc::checksum_mismatch);
  }
}

}  // namespace gapless::detail
