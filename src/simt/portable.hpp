// Primitives for code that both the host compiler and nvcc compile: integer types, bit intrinsics,
// and the 16-byte vector. Each intrinsic gives the same result on the CPU as on a GPU.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#define GAPLESS_INLINE __device__ __forceinline__
#define GAPLESS_OUTLINE inline __device__ __noinline__
#define GAPLESS_NEVER_INLINE GAPLESS_OUTLINE
#define GAPLESS_INLINE_LAMBDA
#define GAPLESS_UNROLL _Pragma("unroll")
#define GAPLESS_NO_UNROLL _Pragma("unroll 1")
#define GAPLESS_PRAGMA(text) _Pragma(#text)
#define GAPLESS_UNROLL_BY(count) GAPLESS_PRAGMA(unroll count)
#else
#ifdef __OPTIMIZE__
#define GAPLESS_INLINE inline __attribute__((always_inline))
// GCC's `flatten` skips the lambdas that such a function calls, so a large one needs this to be in
// the AVX2 build (core/cpu_floats.hpp).
#define GAPLESS_INLINE_LAMBDA __attribute__((always_inline))
#else  // where each inlined copy would get stack of its own
#define GAPLESS_INLINE inline
#define GAPLESS_INLINE_LAMBDA
#endif
#define GAPLESS_OUTLINE inline
#define GAPLESS_NEVER_INLINE inline __attribute__((noinline))  // so it is not compiled for AVX2
#define GAPLESS_UNROLL _Pragma("GCC unroll 16")
#define GAPLESS_NO_UNROLL
#define GAPLESS_UNROLL_BY(count)
#endif

namespace gapless::detail {

static_assert(std::endian::native == std::endian::little, "frames are read and written in place");

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i32 = std::int32_t;
using i64 = std::int64_t;

/// The unsigned integer of `Bytes` bytes.
template <u32 Bytes>
using unsigned_of = std::conditional_t<
    Bytes == 1, u8, std::conditional_t<Bytes == 2, u16, std::conditional_t<Bytes == 4, u32, u64>>>;

/// A vector: the 16 bytes that a thread moves with one 128-bit load or store, like uint4.
struct alignas(16) vec16 {
  u32 word[4];
};

inline constexpr u32 vec_bytes = sizeof(vec16);

// std::min and std::max take references, which device code cannot bind to a host constant.
template <class T>
constexpr T min(T a, std::type_identity_t<T> b) {
  return b < a ? b : a;
}

template <class T>
constexpr T max(T a, std::type_identity_t<T> b) {
  return a < b ? b : a;
}

template <class T>
constexpr T ceil_div(T value, std::type_identity_t<T> unit) {
  return (value + unit - 1) / unit;
}

template <class T>
constexpr T round_up(T value, std::type_identity_t<T> unit) {
  return ceil_div(value, unit) * unit;
}

/// The low `count` bits set, for 0 to 32.
constexpr u32 low_bits(u32 count) { return static_cast<u32>((u64{1} << count) - 1); }

constexpr u64 join_words(u32 low, u32 high) { return u64{high} << 32 | low; }

template <class T>
GAPLESS_INLINE bool is_aligned(void const* address) {
  return reinterpret_cast<std::uintptr_t>(address) % alignof(T) == 0;
}

/// Tells a GPU function that is not inlined that `address` is in shared memory.
GAPLESS_INLINE void assume_shared([[maybe_unused]] void const* address) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isShared(address) != 0);
#endif
}

/// Tells a kernel that an address which it has read from a table is not in shared memory.
GAPLESS_INLINE void assume_global([[maybe_unused]] void const* address) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(address) != 0);
#endif
}

#ifdef __CUDACC__
/// The 32-bit address by which PTX names a place in shared memory.
GAPLESS_INLINE u32 shared_address(void const* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}
#endif

/// Reads a T. On a GPU `address` must be aligned for it.
template <class T>
GAPLESS_INLINE T load(void const* address) {
#ifdef __CUDA_ARCH__
  return *static_cast<T const*>(address);
#else
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
#endif
}

/// Writes a T. On a GPU `address` must be aligned for it.
template <class T>
GAPLESS_INLINE void store(void* address, T const& value) {
#ifdef __CUDA_ARCH__
  *static_cast<T*>(address) = value;
#else
  std::memcpy(address, &value, sizeof value);
#endif
}

GAPLESS_INLINE u32 popcount(u32 value) {
#ifdef __CUDA_ARCH__
  return static_cast<u32>(__popc(value));
#else
  return static_cast<u32>(std::popcount(value));
#endif
}

GAPLESS_INLINE u32 popcount64(u64 value) {
  return popcount(static_cast<u32>(value)) + popcount(static_cast<u32>(value >> 32));
}

/// The bits that `value` needs: 0 for 0.
template <class Unsigned>
GAPLESS_INLINE u32 bit_width(Unsigned value) {
  static_assert(std::is_unsigned_v<Unsigned>);
#ifdef __CUDA_ARCH__
  if constexpr (sizeof value == 8)
    return static_cast<u32>(64 - __clzll(static_cast<long long>(value)));
  return static_cast<u32>(32 - __clz(static_cast<int>(value)));
#else
  return static_cast<u32>(std::bit_width(value));
#endif
}

/// The position of the lowest set bit: 32 for 0.
GAPLESS_INLINE u32 countr_zero(u32 value) {
#ifdef __CUDA_ARCH__
  return static_cast<u32>(__clz(static_cast<int>(__brev(value))));
#else
  return static_cast<u32>(std::countr_zero(value));
#endif
}

GAPLESS_INLINE u32 reverse_bits(u32 value) {
#ifdef __CUDA_ARCH__
  return __brev(value);
#else
  value = (value & 0x55555555) << 1 | (value >> 1 & 0x55555555);
  value = (value & 0x33333333) << 2 | (value >> 2 & 0x33333333);
  value = (value & 0x0F0F0F0F) << 4 | (value >> 4 & 0x0F0F0F0F);
  return __builtin_bswap32(value);
#endif
}

/// The low word of (high:low) >> (shift mod 32).
GAPLESS_INLINE u32 funnel_shift_right(u32 low, u32 high, u32 shift) {
#ifdef __CUDA_ARCH__
  return __funnelshift_r(low, high, shift);
#else
  return static_cast<u32>(join_words(low, high) >> (shift % 32));
#endif
}

/// The high word of (high:low) << (shift mod 32).
GAPLESS_INLINE u32 funnel_shift_left(u32 low, u32 high, u32 shift) {
#ifdef __CUDA_ARCH__
  return __funnelshift_l(low, high, shift);
#else
  return static_cast<u32>(join_words(low, high) << (shift % 32) >> 32);
#endif
}

/// Four of the eight bytes of (high:low). Hex digit i of `Order` picks byte i of the result.
template <u32 Order>
GAPLESS_INLINE u32 byte_perm(u32 low, u32 high) {
#ifdef __CUDA_ARCH__
  return __byte_perm(low, high, Order);
#else
  u32 result = 0;
  GAPLESS_UNROLL
  for (u32 i = 0; i < 4; ++i) {
    u32 const source = Order >> (4 * i) & 7;
    result |= ((source < 4 ? low : high) >> (source % 4 * 8) & 0xFF) << (8 * i);
  }
  return result;
#endif
}

/// The bits of `where_set` that `Mask` has, and the other bits of `where_clear`. Given the two
/// masks as constants, the compiler would spend two instructions on this.
template <u32 Mask>
GAPLESS_INLINE u32 bit_select(u32 where_set, u32 where_clear) {
#ifdef __CUDA_ARCH__
  u32 selected = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xE4;"
      : "=r"(selected)
      : "r"(where_set), "r"(where_clear), "n"(Mask));
  return selected;
#else
  return (where_set & Mask) | (where_clear & ~Mask);
#endif
}

/// Element `index` of a vector of `Width`-byte integers.
template <u32 Width>
GAPLESS_INLINE unsigned_of<Width> element(vec16 const& from, u32 index) {
  if constexpr (Width == 8) {
    return join_words(from.word[2 * index], from.word[2 * index + 1]);
  } else {
    return static_cast<unsigned_of<Width>>(from.word[index * Width / 4] >> (index * Width % 4 * 8));
  }
}

/// Fills element `index`, which must still be zero.
template <u32 Width>
GAPLESS_INLINE void put_element(vec16& into, u32 index, unsigned_of<Width> value) {
  if constexpr (Width == 8) {
    into.word[2 * index] = static_cast<u32>(value);
    into.word[2 * index + 1] = static_cast<u32>(value >> 32);
  } else {
    into.word[index * Width / 4] |= u32{value} << (index * Width % 4 * 8);
  }
}

/// items[index], among `Count` items. It selects, since a dynamic index would move an array from a
/// GPU's registers to local memory.
template <u32 Count, class Items>
GAPLESS_INLINE auto picked(Items const& items, u32 index) {
  auto found = items[0];
  GAPLESS_UNROLL
  for (u32 i = 1; i < Count; ++i) found = i == index ? items[i] : found;
  return found;
}

/// Calls `body` with `width` (1, 2, 4 or 8) as a compile-time constant.
template <class Body>
GAPLESS_INLINE auto with_width(u32 width, Body const& body) {
  switch (width) {
    case 1: return body(std::integral_constant<u32, 1>{});
    case 2: return body(std::integral_constant<u32, 2>{});
    case 4: return body(std::integral_constant<u32, 4>{});
    default: return body(std::integral_constant<u32, 8>{});
  }
}

/// Calls `body` with an unsigned integer of `width` bytes. Cells of u32 serve all widths but 8.
template <class Cell, class Body>
GAPLESS_INLINE void with_value_type(u32 width, Body const& body) {
  if constexpr (sizeof(Cell) == 8) {
    body(u64{});
  } else {
    width == 4 ? body(u32{}) : width == 2 ? body(u16{}) : body(u8{});
  }
}

}  // namespace gapless::detail
