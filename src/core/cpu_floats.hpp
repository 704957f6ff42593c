// Running float code on the CPU so that neither the caller's settings nor the processor's age
// change its results.
#pragma once

#include <cfenv>

namespace gapless::detail {

/// Round to nearest, with subnormals and no traps, until the end of the scope. A caller may have
/// set anything else: PyTorch can flush subnormals, and so does any program linked with fast math.
class default_float_scope {
 public:
  default_float_scope() noexcept {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  default_float_scope(default_float_scope const&) = delete;
  default_float_scope& operator=(default_float_scope const&) = delete;
  ~default_float_scope() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_{};
};

#if defined(__x86_64__) && !(defined(__AVX2__) && defined(__FMA__) && defined(__BMI2__))

/// This calls the C library for each fused multiply-add: the same bits, far more slowly.
template <class Body>
[[gnu::noinline]] auto run_on_any_processor(Body const& body) {
  return body();
}

template <class Body>
[[gnu::target("avx2,fma,bmi,bmi2,popcnt"), gnu::flatten]] auto run_with_avx2(Body const& body) {
  return body();
}

/// Returns body(), compiled for AVX2 and FMA if the processor has them.
template <class Body>
auto with_fastest_instructions(Body const& body) {
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    return run_with_avx2(body);
  }
  return run_on_any_processor(body);
}

#else

/// The whole build has those instructions or their like, so one copy of the code is enough.
template <class Body>
[[gnu::noinline]] auto with_fastest_instructions(Body const& body) {
  return body();
}

#endif

/// The same, in the default floating-point environment.
template <class Body>
auto with_exact_floats(Body const& body) {
  default_float_scope const defaults;
  return with_fastest_instructions(body);
}

}  // namespace gapless::detail
