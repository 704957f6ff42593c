// Comparing a restored array with its original, on either back end.
//
// The shape and the strides fix the order of summation, so a result repeats from run to run.
#pragma once

#include "codec/fill_values.hpp"
#include "core/strides.hpp"
#include "gapless/device.hpp"
#include "gapless/measurement.hpp"
#include "memory/call_memory.hpp"
#include "simt/reals.hpp"
#include "simt/warp.hpp"

namespace gapless::detail {

struct measure_job {
  array_pair pair;  ///< The original, then the restored array.
  value_kind kind;
  fill_set fills;
  error_stats* result;
};

/// The square of a float64 error may overflow or underflow. So, as in Blue's algorithm for a norm
/// (LAPACK's dnrm2), very large and very small errors are scaled, and summed apart from the rest.
struct error_sums {
  static constexpr double threshold = 0x1p400;
  static constexpr double scale = 0x1p600;

  double largest = 0;
  double small_squares = 0;  ///< Of errors under 1 / threshold, each times `scale`.
  double squares = 0;
  double large_squares = 0;  ///< Of errors over `threshold`, each divided by `scale`.
  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  u64 count = 0;

  GAPLESS_INLINE void merge(error_sums const& other) {
    largest = max(largest, other.largest);
    small_squares += other.small_squares;
    squares += other.squares;
    large_squares += other.large_squares;
    low = min(low, other.low);
    high = max(high, other.high);
    count += other.count;
  }

  /// Widens the range by an ordinary real value or part, and returns its error.
  template <class Format>
  GAPLESS_INLINE double compare(Format format, u8 const* original, u8 const* restored,
                                fill_set const& fills, bool& is_ordinary) {
    auto const bits = format.read(original);
    auto const restored_bits = format.read(restored);
    if (fills.is_special(format.widen(bits))) return bits == restored_bits ? 0 : INFINITY;
    double const value = format.widen(bits);
    low = min(low, value);
    high = max(high, value);
    is_ordinary = true;
    double const error = std::fabs(value - format.widen(restored_bits));
    return is_finite(error) ? error : INFINITY;
  }

  template <class Format>
  GAPLESS_INLINE void include(Format format, measure_job const& job, u8 const* original,
                              u8 const* restored) {
    bool is_ordinary = false;
    double error = compare(format, original, restored, job.fills, is_ordinary);
    if (job.kind.is_complex) {
      u32 const width = format.width();
      error = std::hypot(
          error, compare(format, original + width, restored + width, job.fills, is_ordinary));
    }
    count += is_ordinary ? 1 : 0;
    largest = max(largest, error);
    constexpr bool is_wide = sizeof(typename Format::bits) == 8;
    if (is_wide && error > threshold) {
      large_squares = fma(error * (1 / scale), error * (1 / scale), large_squares);
    } else if (is_wide && error < 1 / threshold) {
      small_squares = fma(error * scale, error * scale, small_squares);
    } else {
      squares = fma(error, error, squares);
    }
  }

  [[nodiscard]] GAPLESS_INLINE error_stats stats() const {
    // The errors are in units of `unit`, which is that of the largest of them.
    double unit = 1;
    double sum = squares + small_squares / scale / scale;
    if (large_squares != 0) {
      unit = scale;
      sum = large_squares + squares / scale / scale;
    } else if (squares == 0) {
      unit = 1 / scale;
      sum = small_squares;
    }
    double const mean = sum / static_cast<double>(max<u64>(count, 1));
    double const range = count == 0 ? 0 : high - low;
    double const log_range =
        is_finite(range) ? std::log10(range) : std::log10(high / 10 - low / 10) + 1;
    double const psnr = 20 * (log_range - std::log10(unit)) - 10 * std::log10(mean);
    return {largest, mean * unit * unit, sum == 0 ? INFINITY : psnr, range};
  }
};

/// Adds every `step`th value of strip `index` to `sums`, starting at value `first`.
GAPLESS_INLINE void include_strip(measure_job const& job, u64 index, u32 first, u32 step,
                                  error_sums& sums) {
  array_pair::strip const strip = job.pair.at(index);
  with_format(job.kind, [&](auto format) {
    GAPLESS_UNROLL_BY(8)
    for (u32 i = first; i < strip.values; i += step) {
      sums.include(format, job, strip.first[0] + i * job.pair.run.strides[0],
                   strip.first[1] + i * job.pair.run.strides[1]);
    }
  });
}

void measure_on_cpu(measure_job const& job, unsigned threads);

void measure_on_gpu(measure_job const& job, call_memory& memory, stream_ref stream);

/// Loads the kernels onto the current GPU.
void load_measure_kernels();

}  // namespace gapless::detail
