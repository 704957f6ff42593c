// The few CPU loops that are also built for AVX-512. Each gives the same result as a portable one.
#pragma once

#ifdef __x86_64__

/// Marks a function that may be called only if `has_avx512()`.
#define GAPLESS_AVX512 \
  [[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vbmi2,bmi,bmi2")]]

namespace gapless::detail {

/// No loop uses bfloat16. Asking for it leaves out Ice Lake, whose microcode makes gathers slow.
inline bool has_avx512() {
  return __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512bf16");
}

}  // namespace gapless::detail

#endif
