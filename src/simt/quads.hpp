// A quad is four floats that are loaded, stored and computed together: four registers of a GPU
// thread, or one SIMD register of a CPU. Each element's result is exactly that of the scalar
// operation.
#pragma once

#include "simt/reals.hpp"

namespace gapless::detail {

#ifdef __CUDACC__
template <u32 Count>
struct alignas(4 * Count) floats {
  float value[Count];
  GAPLESS_INLINE float& operator[](u32 i) { return value[i]; }
  GAPLESS_INLINE float operator[](u32 i) const { return value[i]; }

  template <class Each>
  static GAPLESS_INLINE floats of(Each const& each) {
    floats result;
    GAPLESS_UNROLL
    for (u32 i = 0; i < Count; ++i) result[i] = each(i);
    return result;
  }

  GAPLESS_INLINE floats operator+(floats const& b) const {
    return of([&](u32 i) { return value[i] + b[i]; });
  }
  GAPLESS_INLINE floats operator-(floats const& b) const {
    return of([&](u32 i) { return value[i] - b[i]; });
  }
  GAPLESS_INLINE floats operator*(float b) const {
    return of([&](u32 i) { return value[i] * b; });
  }
};

using quad = floats<4>;

/// The best width for long unrolled arithmetic. A wider one makes the code outgrow the instruction
/// cache.
using bundle = floats<2>;

/// As many floats as one instruction computes.
using simd_floats = float;

template <u32 Count>
GAPLESS_INLINE floats<Count> fma(floats<Count> const& a, float b, floats<Count> const& c) {
  return floats<Count>::of([&](u32 i) { return fma(a[i], b, c[i]); });
}

GAPLESS_INLINE quad fma(quad const& a, quad const& b, quad const& c) {
  return quad::of([&](u32 i) { return fma(a[i], b[i], c[i]); });
}

GAPLESS_INLINE quad abs(quad const& a) {
  return quad::of([&](u32 i) { return std::fabs(a[i]); });
}

/// The minimum of each element and `limit`.
GAPLESS_INLINE quad min_each(quad const& a, float limit) {
  return quad::of([&](u32 i) { return fminf(a[i], limit); });
}

GAPLESS_INLINE quad max_each(quad const& a, quad const& b) {
  return quad::of([&](u32 i) { return max(a[i], b[i]); });
}

/// Moves each element `offset` away from zero, and truncates it to an integer. The magnitudes must
/// be under 2^31.
GAPLESS_INLINE quad round_with_offset(quad const& a, float offset) {
  return quad::of([&](u32 i) { return std::trunc(a[i] + std::copysign(offset, a[i])); });
}

/// False if any element is a NaN.
GAPLESS_INLINE bool all_below(quad const& a, float limit) {
  return (a[0] < limit) & (a[1] < limit) & (a[2] < limit) & (a[3] < limit);
}

/// Accumulates the floats' bit patterns, each shifted right, as integers.
struct bit_sums {
  u32 sum = 0;

  GAPLESS_INLINE void add(quad const& a, u32 shift) {
    GAPLESS_UNROLL
    for (u32 i = 0; i < 4; ++i) sum += bit_cast<u32>(a[i]) >> shift;
  }
  [[nodiscard]] GAPLESS_INLINE u32 total() const { return sum; }
};
#else
using quad_bits = u32 __attribute__((vector_size(16)));
using quad_integers = i32 __attribute__((vector_size(16)));
using quad = float __attribute__((vector_size(16)));
using bundle = quad;
using simd_floats = quad;

GAPLESS_INLINE quad fma(quad const& a, float b, quad const& c) {
  return quad{fma(a[0], b, c[0]), fma(a[1], b, c[1]), fma(a[2], b, c[2]), fma(a[3], b, c[3])};
}

GAPLESS_INLINE quad fma(quad const& a, quad const& b, quad const& c) {
  return quad{fma(a[0], b[0], c[0]), fma(a[1], b[1], c[1]), fma(a[2], b[2], c[2]),
              fma(a[3], b[3], c[3])};
}

GAPLESS_INLINE void transpose(quad* rows) {
  quad const pairs[] = {__builtin_shufflevector(rows[0], rows[1], 0, 4, 1, 5),
                        __builtin_shufflevector(rows[0], rows[1], 2, 6, 3, 7),
                        __builtin_shufflevector(rows[2], rows[3], 0, 4, 1, 5),
                        __builtin_shufflevector(rows[2], rows[3], 2, 6, 3, 7)};
  for (u32 i = 0; i < 2; ++i) {
    rows[2 * i] = __builtin_shufflevector(pairs[i], pairs[i + 2], 0, 1, 4, 5);
    rows[2 * i + 1] = __builtin_shufflevector(pairs[i], pairs[i + 2], 2, 3, 6, 7);
  }
}

GAPLESS_INLINE quad abs(quad const& a) {
  return bit_cast<quad>(bit_cast<quad_bits>(a) & 0x7FFFFFFF);
}

GAPLESS_INLINE quad min_each(quad const& a, float limit) { return a < limit ? a : limit; }
GAPLESS_INLINE quad max_each(quad const& a, quad const& b) { return a < b ? b : a; }

GAPLESS_INLINE quad round_with_offset(quad const& a, float offset) {
  quad const moved =
      a + bit_cast<quad>((bit_cast<quad_bits>(a) & 0x80000000) | bit_cast<u32>(offset));
  return __builtin_convertvector(__builtin_convertvector(moved, quad_integers), quad);
}

GAPLESS_INLINE bool all_below(quad const& a, float limit) {
  auto const holds = bit_cast<vec16>(a < limit);
  return (element<8>(holds, 0) & element<8>(holds, 1)) == ~u64{0};
}

struct bit_sums {
  quad_bits sums{};

  GAPLESS_INLINE void add(quad const& a, u32 shift) { sums += bit_cast<quad_bits>(a) >> shift; }
  [[nodiscard]] GAPLESS_INLINE u32 total() const { return sums[0] + sums[1] + sums[2] + sums[3]; }
};
#endif

GAPLESS_INLINE quad splat(float value) { return quad{value, value, value, value}; }

GAPLESS_INLINE float horizontal_sum(quad const& a) { return (a[0] + a[1]) + (a[2] + a[3]); }

}  // namespace gapless::detail
