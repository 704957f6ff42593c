#include <atomic>

#include "core/fail.hpp"
#include "core/thread_pool.hpp"
#include "frame/verify.hpp"

namespace gapless::detail {

void verify_on_cpu(expected_frame const& frame, unsigned threads) {
  header_facts const facts = check_header(serial_warp{}, frame);
  raise_frame_fault(facts.fault);

  constexpr u64 piece_bytes = 1 << 20;
  std::atomic<u64> sum{0};
  parallel_for(divide_up(facts.frame_bytes - facts.header_bytes, piece_bytes), threads, [&](u64 i) {
    u64 const at = facts.header_bytes + i * piece_bytes;
    sum += range_terms(frame.bytes + at, lesser(piece_bytes, facts.frame_bytes - at), at);
  });
  if (sum != facts.checksum) raise_frame_fault(errc::checksum_mismatch);
}

}  // namespace gapless::detail
