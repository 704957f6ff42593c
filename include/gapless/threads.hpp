// How many threads the CPU back end may use.
#pragma once

namespace gapless {

/// Limits the threads on which each call works on the CPU, the caller's own among them. The limit
/// is for the whole process, and holds from the next call on, for existing contexts and stores too.
///
/// 0 restores the default, which is `GAPLESS_THREADS`, or else the first number in
/// `OMP_NUM_THREADS`, or else no limit. Those variables are read once, when the first context or
/// store is created.
void set_threads(unsigned threads) noexcept;

}  // namespace gapless
