// The GPU's implementations of `Warp` and `Block`. simt/warp.hpp says what each member means.
//
// Reductions use `__reduce_*_sync` from sm_80 on and a butterfly of shuffles otherwise, and the
// scan is a Kogge-Stone scan of shuffles. `cp_async` is the cp.async instruction, which copies from
// global to shared memory without passing through registers. For an unaligned source, or before
// sm_80, it falls back to ordinary loads and stores.
#pragma once

#include <cuda_pipeline.h>

#include "simt/unaligned.hpp"
#include "simt/warp.hpp"

namespace gapless::detail {

/// All 32 threads of a warp call each member together.
class gpu_warp {
 public:
  static constexpr bool prefers_cp_async = true;

  /// A thread holds its own lane's value alone, in registers.
  template <class T>
  struct lanes {
    T own;
    GAPLESS_INLINE T& operator[](u32 /*lane*/) { return own; }
    GAPLESS_INLINE T const& operator[](u32 /*lane*/) const { return own; }
  };

  /// The empty asm hides the value from the optimiser. It would otherwise hoist everything that
  /// depends on the lane out of a kernel's main loop, and spill registers to keep it all.
  static GAPLESS_INLINE u32 lane() {
    u32 thread = threadIdx.x;
    asm volatile("" : "+r"(thread));
    return thread % warp_lanes;
  }

  template <class T>
  static GAPLESS_INLINE T broadcast_lane0(T value) {
    return __shfl_sync(all, value, 0);
  }

  /// The warp's index in its block. The shuffle tells the compiler that it is uniform.
  static GAPLESS_INLINE u32 index() { return broadcast_lane0(threadIdx.x / warp_lanes); }

  template <class Body>
  static GAPLESS_INLINE void for_each(u32 count, Body const& body) {
    for (u32 i = lane(); i < count; i += warp_lanes) body(i);
    __syncwarp();
  }

  template <class Body>
  static GAPLESS_INLINE void each(Body const& body) {
    body(lane());
    __syncwarp();
  }

  template <class Body>
  static GAPLESS_INLINE void each_nosync(Body const& body) {
    body(lane());
  }

  static GAPLESS_INLINE void barrier() { __syncwarp(); }

  template <class Test>
  static GAPLESS_INLINE u32 ballot(Test const& test) {
    return __ballot_sync(all, test(lane()));
  }

  template <class Value>
  static GAPLESS_INLINE auto sum(Value const& value) {
    auto const addend = value(lane());
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof addend == 8) {  // in three pieces, of which the lower two cannot overflow
      auto const piece = [&](u32 bits) { return u64{__reduce_add_sync(all, bits)}; };
      auto const low = static_cast<u32>(addend);
      return static_cast<decltype(addend)>(piece(low & 0xFFFF) + (piece(low >> 16) << 16) +
                                           (piece(static_cast<u32>(addend >> 32)) << 32));
    } else {
      return __reduce_add_sync(all, addend);
    }
#else
    return butterfly(addend, [](auto a, auto b) { return a + b; });
#endif
  }

  template <class Value>
  static GAPLESS_INLINE auto min(Value const& value) {
    return ~largest(~value(lane()));
  }

  template <class Value>
  static GAPLESS_INLINE auto max(Value const& value) {
    return largest(value(lane()));
  }

  template <class T>
  static GAPLESS_INLINE T scan(lanes<T>& values) {
    T inclusive = values.own;
    GAPLESS_UNROLL
    for (u32 distance = 1; distance < warp_lanes; distance *= 2) {
      T const lower = __shfl_up_sync(all, inclusive, distance);
      if (lane() >= distance) inclusive += lower;
    }
    values.own = inclusive - values.own;
    return __shfl_sync(all, inclusive, warp_lanes - 1);
  }

  template <class T>
  static GAPLESS_INLINE T broadcast(lanes<T> const& values, u32 from) {
    return __shfl_sync(all, values.own, static_cast<int>(from));
  }

  template <class T>
  static GAPLESS_INLINE lanes<T> shift_up(lanes<T> const& values, u32 distance) {
    return {__shfl_up_sync(all, values.own, distance)};
  }

  template <u32 Depth, class Read, class Use>
  static GAPLESS_INLINE void pipeline(u32 count, Read const& read, Use const& use) {
    u32 const lane_id = lane();
    GAPLESS_NO_UNROLL
    for (u32 first = 0; first < count; first += Depth * warp_lanes) {
      decltype(read(slot{})) items[Depth];
      GAPLESS_UNROLL
      for (u32 i = 0; i < Depth; ++i) items[i] = read(slot{first, i * warp_lanes, lane_id});
      __syncwarp();  // or the compiler moves each read down to its use
      GAPLESS_UNROLL
      for (u32 i = 0; i < Depth; ++i) use(slot{first, i * warp_lanes, lane_id}, items[i]);
    }
    __syncwarp();
  }

  static GAPLESS_INLINE void set_bits(u8* word, u32 bits) {
    atomicOr(reinterpret_cast<u32*>(word), bits);
  }

  static GAPLESS_INLINE u32 read_bits(u8 const* word) {
    return *reinterpret_cast<u32 const volatile*>(word);
  }

  static GAPLESS_INLINE void cp_async(u8* workspace, u8 const* source, u32 bytes) {
    constexpr u32 step = warp_lanes * vec_bytes;
    if (is_aligned<vec16>(source)) {
#pragma unroll 4
      for (u32 at = lane() * vec_bytes; at < bytes; at += step) {
        __pipeline_memcpy_async(workspace + at, source + at, vec_bytes);
      }
    } else {
      GAPLESS_NO_UNROLL
      for (u32 at = lane() * vec_bytes; at < bytes; at += step) {
        store(workspace + at, load_unaligned(source + at, vec_bytes));
      }
    }
  }

  template <class T>
  static GAPLESS_INLINE void cp_async_value(u8* workspace, u8 const* source) {
    __pipeline_memcpy_async(workspace, source, sizeof(T));
  }

  static GAPLESS_INLINE void cp_async_wait() {
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncwarp();
  }

  static GAPLESS_INLINE void prefetch_l1(void const* source, u32 bytes) {
    for (u32 at = lane() * sector_bytes; at < bytes; at += warp_lanes * sector_bytes) {
      asm volatile("prefetch.L1 [%0];" ::"l"(static_cast<u8 const*>(source) + at));
    }
  }

  static GAPLESS_INLINE void prefetch_l2(u8 const* address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
  }

  /// Asks for a range to be brought into L2.
  static GAPLESS_INLINE void prefetch_range_l2(u8 const* source, u32 bytes) {
    constexpr u32 line_bytes = 128;
    for (u32 at = lane() * line_bytes; at < bytes; at += warp_lanes * line_bytes)
      prefetch_l2(source + at);
  }

 private:
  static constexpr u32 all = 0xFFFFFFFF;

  template <class T, class Combine>
  static GAPLESS_INLINE T butterfly(T value, Combine const& combine) {
    GAPLESS_UNROLL
    for (int distance = warp_lanes / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(all, value, distance));
    }
    return value;
  }

  template <class T>
  static GAPLESS_INLINE T largest(T value) {
    if constexpr (sizeof(T) == 8) {
      using half = std::conditional_t<std::is_signed_v<T>, i32, u32>;
      auto const lane_high = static_cast<half>(value >> 32);
      half const high = largest(lane_high);
      u32 const low = largest(lane_high == high ? static_cast<u32>(value) : 0U);
      return static_cast<T>(join_words(low, static_cast<u32>(high)));
    } else {
#if __CUDA_ARCH__ >= 800
      return __reduce_max_sync(all, value);
#else
      return butterfly(value, [](T a, T b) { return detail::max(a, b); });
#endif
    }
  }
};

/// A barrier among the `warps` warps of a block that give the same `group`, which is under 15. They
/// may reach it from different places in the code.
GAPLESS_INLINE void named_barrier_sync(u32 group, u32 warps) {
  asm volatile("barrier.sync %0, %1;" ::"r"(group + 1), "r"(warps * warp_lanes) : "memory");
}

/// All threads of a block call `for_each` together.
struct gpu_block {
  template <class Body>
  static GAPLESS_INLINE void for_each(u32 count, Body const& body) {
    for (u32 i = threadIdx.x; i < count; i += blockDim.x) body(i);
    __syncthreads();
  }

  static GAPLESS_INLINE void barrier() { __syncthreads(); }

  static GAPLESS_INLINE u32 add(u32& word, u32 amount) { return atomicAdd(&word, amount); }

  static GAPLESS_INLINE void keep_most(u32& word, u32 value) { atomicMax(&word, value); }

  static GAPLESS_INLINE u32 fetch_or(u32& word, u32 bits) { return atomicOr(&word, bits); }

  static GAPLESS_INLINE u64 keep_least(u64& word, u64 value) {
    return atomicMin(reinterpret_cast<unsigned long long*>(&word), value);
  }
};

}  // namespace gapless::detail
