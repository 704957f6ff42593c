// Relaxed atomic updates of words that several warps, or several of the CPU's threads, share.
#pragma once

#include <atomic>

#include "simt/portable.hpp"

namespace gapless::detail::atomic_word {

#ifdef __CUDACC__
GAPLESS_INLINE void add(u64& word, u64 amount) {
  atomicAdd(reinterpret_cast<unsigned long long*>(&word), amount);
}
GAPLESS_INLINE void store_max(u64& word, u64 least) {
  atomicMax(reinterpret_cast<unsigned long long*>(&word), least);
}
GAPLESS_INLINE void set_bits(u32& word, u32 bits) { atomicOr(&word, bits); }
#else
inline void add(u64& word, u64 amount) {
  std::atomic_ref{word}.fetch_add(amount, std::memory_order_relaxed);
}
inline void store_max(u64& word, u64 least) {
  std::atomic_ref const atomic{word};
  u64 seen = atomic.load(std::memory_order_relaxed);
  while (seen < least && !atomic.compare_exchange_weak(seen, least, std::memory_order_relaxed)) {
  }
}
inline void set_bits(u32& word, u32 bits) {
  std::atomic_ref{word}.fetch_or(bits, std::memory_order_relaxed);
}
#endif

}  // namespace gapless::detail::atomic_word
