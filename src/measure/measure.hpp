// Comparing a restored array with its original, on either back end.
//
// Pieces are summed in an order that the shape alone fixes, so a result repeats from run to run.
#pragma once

#include "core/reals.hpp"
#include "core/strides.hpp"
#include "core/warp.hpp"
#include "gapless/device.hpp"
#include "gapless/measurement.hpp"
#include "memory/call_memory.hpp"

namespace gapless::detail {

struct measure_job {
  array_pair pair;  ///< The original, then the restored array.
  dtype type;
  u64 fill;  ///< As the dtype's bits. With no fill value, a NaN.
  error_stats* result;
};

struct error_sums {
  double largest = 0;
  double squares = 0;
  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  u64 count = 0;

  GAPLESS_INLINE void merge(error_sums const& other) {
    largest = greater(largest, other.largest);
    squares += other.squares;
    low = lesser(low, other.low);
    high = greater(high, other.high);
    count += other.count;
  }

  template <class Format>
  GAPLESS_INLINE void include(typename Format::bits original, typename Format::bits restored,
                              u64 fill) {
    double const value = Format::widen(original);
    double error = std::fabs(value - Format::widen(restored));
    if (is_finite(value) && original != static_cast<typename Format::bits>(fill)) {
      low = lesser(low, value);
      high = greater(high, value);
      ++count;
      error = is_finite(error) ? error : INFINITY;
    } else {
      error = original == restored ? 0 : INFINITY;
    }
    largest = greater(largest, error);
    squares = fused(error, error, squares);
  }

  [[nodiscard]] GAPLESS_INLINE error_stats stats() const {
    double const mse = squares / static_cast<double>(greater<u64>(count, 1));
    double const range = count == 0 ? 0 : high - low;
    return {largest, mse, mse == 0 ? INFINITY : 20 * std::log10(range) - 10 * std::log10(mse),
            range};
  }
};

/// Adds every `step`th value of a piece, from `first`.
GAPLESS_INLINE void include_piece(measure_job const& job, u64 index, u32 first, u32 step,
                                  error_sums& sums) {
  array_pair::piece const piece = job.pair.at(index);
  with_float_format(job.type, [&]<class Format>(Format) {
    using bits = typename Format::bits;
    GAPLESS_UNROLL_BY(8)
    for (u32 i = first; i < piece.values; i += step) {
      sums.include<Format>(load<bits>(piece.first[0] + i * job.pair.run.strides[0]),
                           load<bits>(piece.first[1] + i * job.pair.run.strides[1]), job.fill);
    }
  });
}

void measure_on_cpu(measure_job const& job, unsigned threads);

void measure_on_gpu(measure_job const& job, call_memory& memory, stream_ref stream);

/// Loads the kernels onto the current GPU.
void load_measure_kernels();

}  // namespace gapless::detail
