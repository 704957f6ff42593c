// A barrier in shared memory, for some of a block's threads: PTX's mbarrier. It needs sm_80 or
// later.
//
// A *phase* ends when the expected number of threads have arrived, and the bytes that they
// announced have too. Phases alternate in parity, and the first has parity 0.
#pragma once

#include "simt/portable.hpp"

namespace gapless::detail {

struct mbarrier {
  u32 address;  ///< In shared memory, of 8 bytes.

  /// In an array of barriers that starts with this one.
  [[nodiscard]] GAPLESS_INLINE mbarrier operator[](u32 index) const {
    return {address + 8 * index};
  }

  /// One thread calls this, and synchronizes with the others before they use the barrier.
  GAPLESS_INLINE void init([[maybe_unused]] u32 arrivals) const {
#if __CUDA_ARCH__ >= 800
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
#endif
  }

  GAPLESS_INLINE void arrive() const {
#if __CUDA_ARCH__ >= 800
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
#endif
  }

  /// Arrives, and announces the bytes of bulk copies. It needs sm_90 or later.
  GAPLESS_INLINE void arrive_expecting([[maybe_unused]] u32 bytes) const {
#if __CUDA_ARCH__ >= 900
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
#endif
  }

  GAPLESS_INLINE void wait(u32 parity) const {
    while (!has_ended(parity)) {
    }
  }

 private:
  /// try_wait suspends the thread for a while, where test_wait returns at once.
  [[nodiscard]] GAPLESS_INLINE bool has_ended([[maybe_unused]] u32 parity) const {
    u32 is_done = 0;
#if __CUDA_ARCH__ >= 800
    asm volatile(
        "{ .reg .pred done;"
#if __CUDA_ARCH__ >= 900
        " mbarrier.try_wait"
#else
        " mbarrier.test_wait"
#endif
        ".parity.shared.b64 done, [%1], %2; selp.u32 %0, 1, 0, done; }"
        : "=r"(is_done)
        : "r"(address), "r"(parity)
        : "memory");
#else
    __trap();
#endif
    return is_done != 0;
  }
};

}  // namespace gapless::detail
