// The `Warp` and `Block` interfaces, through which one source serves both back ends.
//
// A tile's encoder and decoder are written once, as templates on a `Warp` of 32 lanes. On a GPU the
// lanes are threads (simt/warp.cuh). On the CPU, `serial_warp` loops over them. The two back ends
// therefore write the same bytes, and the CPU's tests and sanitizers cover the kernels' logic.
//
// Rules for such code
//   - Code outside a lambda is warp-uniform: every lane computes the same values and takes the same
//     branches, and none writes to memory.
//   - Code inside a lambda runs per lane. It must not read what another lane writes in the same
//     call.
//   - `each` and `for_each` end with a barrier (`__syncwarp`). A reduction does not, so its lambda
//     may write only the lane's private variables, which are declared as `Warp::lanes<T>`, unless
//     a `barrier` follows it.
//
// Block-wide work, such as building a code table, takes a `Block`. It has only `barrier` and
// `for_each`, which are and end with `__syncthreads` on a GPU, and the atomic operations.
#pragma once

#include <array>
#include <utility>

#include "simt/portable.hpp"

namespace gapless::detail {

inline constexpr u32 warp_lanes = 32;

/// A GPU's caches read and write memory in sectors.
inline constexpr u32 sector_bytes = 32;

/// The index of an item in `pipeline`, split into three parts that have no bit in common. On a GPU,
/// `batch` is the loop variable, `row` is a compile-time constant and `lane` is loop-invariant, so
/// address arithmetic that is done on each part separately is mostly folded or hoisted.
struct slot {
  u32 batch;
  u32 row;
  u32 lane;

  [[nodiscard]] constexpr u32 index() const { return batch + row + lane; }
};

#ifndef __CUDACC__

/// The CPU's implementation of both `Warp` and `Block`.
struct serial_warp {
  /// Whether to read memory through `cp_async`. A GPU prefers it, because a lane has registers for
  /// only a few ordinary loads in flight.
  static constexpr bool prefers_cp_async = false;

  template <class T>
  using lanes = std::array<T, warp_lanes>;

  /// body(i) for each i below `count`, shared among the lanes.
  template <class Body>
  static GAPLESS_INLINE void for_each(u32 count, Body const& body) {
    for (u32 i = 0; i < count; ++i) body(i);
  }

  /// body(lane) for each lane.
  template <class Body>
  static GAPLESS_INLINE void each(Body const& body) {
    for_each(warp_lanes, body);
  }

  /// Like `each`, but with no barrier. Use it only if no lane goes on to access what another lane
  /// accessed in `body`.
  template <class Body>
  static GAPLESS_INLINE void each_nosync(Body const& body) {
    each(body);
  }

  /// Waits until every lane's earlier reads and writes are complete.
  static GAPLESS_INLINE void barrier() {}

  /// Bit i is test(i).
  template <class Test>
  static GAPLESS_INLINE u32 ballot(Test const& test) {
    u32 votes = 0;
    each([&](u32 lane) { votes |= (test(lane) ? 1U : 0U) << lane; });
    return votes;
  }

  template <class Value>
  static GAPLESS_INLINE auto sum(Value const& value) {
    decltype(value(0U)) total = 0;
    for (u32 lane = 0; lane < warp_lanes; ++lane) total += value(lane);
    return total;
  }

  template <class Value>
  static GAPLESS_INLINE auto min(Value const& value) {
    auto least = value(0U);
    for (u32 lane = 1; lane < warp_lanes; ++lane) least = detail::min(least, value(lane));
    return least;
  }

  template <class Value>
  static GAPLESS_INLINE auto max(Value const& value) {
    auto most = value(0U);
    for (u32 lane = 1; lane < warp_lanes; ++lane) most = detail::max(most, value(lane));
    return most;
  }

  /// Exclusive prefix sum, in place. Returns the sum of all the values.
  template <class T>
  static GAPLESS_INLINE T scan(lanes<T>& values) {
    T total = 0;
    for (T& value : values) {
      T const addend = value;
      value = total;
      total += addend;
    }
    return total;
  }

  /// The value of lane `from`.
  template <class T>
  static GAPLESS_INLINE T broadcast(lanes<T> const& values, u32 from) {
    return values[from];
  }

  /// Each lane gets the value from `distance` lanes below, or its own if there is none.
  template <class T>
  static GAPLESS_INLINE lanes<T> shift_up(lanes<T> const& values, u32 distance) {
    lanes<T> shifted = values;
    for (u32 lane = distance; lane < warp_lanes; ++lane) shifted[lane] = values[lane - distance];
    return shifted;
  }

  /// Calls use(i, read(i)) for each `slot` i below `count`, and ends with a barrier. Each lane
  /// issues `Depth` reads before it uses any, to hide their latency. `count` must be a multiple of
  /// 32 * `Depth`.
  template <u32 Depth, class Read, class Use>
  static GAPLESS_INLINE void pipeline(u32 count, Read const& read, Use const& use) {
    for (u32 first = 0; first < count; first += warp_lanes) {
      for (u32 lane = 0; lane < warp_lanes; ++lane) {
        slot const at{first & ~(Depth * warp_lanes - 1), first % (Depth * warp_lanes), lane};
        use(at, read(at));
      }
    }
  }

  /// Atomic on a GPU, so several lanes may update the same word in one call.
  /// Returns the word as it was.
  static GAPLESS_INLINE u32 add(u32& word, u32 amount) {
    return std::exchange(word, word + amount);
  }

  static GAPLESS_INLINE void keep_most(u32& word, u32 value) { word = detail::max(word, value); }

  /// Returns the word as it was.
  static GAPLESS_INLINE u32 fetch_or(u32& word, u32 bits) {
    return std::exchange(word, word | bits);
  }

  /// Returns the word as it was.
  static GAPLESS_INLINE u64 keep_least(u64& word, u64 value) {
    return std::exchange(word, detail::min(word, value));
  }

  static GAPLESS_INLINE void set_bits(u8* word, u32 bits) { store(word, load<u32>(word) | bits); }

  /// A word that `set_bits` has updated in an earlier call.
  static GAPLESS_INLINE u32 read_bits(u8 const* word) { return load<u32>(word); }

  /// Prefetches a range into L1. The CPU does nothing.
  static GAPLESS_INLINE void prefetch_l1(void const* /*source*/, u32 /*bytes*/) {}

  /// Prefetches the cache line at `address`.
  static GAPLESS_INLINE void prefetch_l2(u8 const* address) { __builtin_prefetch(address); }

  /// Starts an asynchronous copy into the workspace. All lanes call it, and `bytes` is a multiple
  /// of 16.
  static GAPLESS_INLINE void cp_async(u8* workspace, u8 const* source, u32 bytes) {
    std::memcpy(workspace, source, bytes);
  }

  /// Starts one lane's asynchronous copy of an aligned value of 8 or 16 bytes.
  template <class T>
  static GAPLESS_INLINE void cp_async_value(u8* workspace, u8 const* source) {
    std::memcpy(workspace, source, sizeof(T));
  }

  /// Waits for all lanes' asynchronous copies, and ends with a barrier.
  static GAPLESS_INLINE void cp_async_wait() {}
};

#endif

}  // namespace gapless::detail
