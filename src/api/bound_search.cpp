// context::find_bound, which bisects the logarithm of the bound. Ratio and PSNR are only nearly
// monotonic in it, so the result is always a bound that was tried and met the target.

#include <cmath>
#include <limits>

#include "api/calls.hpp"
#include "codec/registry.hpp"
#include "core/fail.hpp"
#include "gapless/context.hpp"

namespace gapless {

using namespace detail;

namespace {

/// The search runs from the array's range down through so many octaves, and then to 0.
constexpr double searched_octaves = 64;
constexpr double octave_precision = 1.0 / 128;

void check_target(bound_target const& target) {
  if (target.ratio.has_value() == target.psnr.has_value()) {
    fail(errc::invalid_argument, "find_bound needs either a ratio or a psnr",
         target.ratio ? ", not both" : "");
  }
  if (target.ratio ? !(*target.ratio > 0) : std::isnan(target.psnr.value_or(0))) {
    fail(errc::invalid_argument,
         target.ratio ? "the target ratio must be above 0" : "the target psnr is NaN");
  }
}

/// Narrows the gap between a point that meets a target and one that does not.
template <class Test>
double bisect(double meeting, double missing, Test const& meets) {
  while (std::fabs(meeting - missing) > octave_precision) {
    double const middle = (meeting + missing) / 2;
    (meets(middle) ? meeting : missing) = middle;
  }
  return meeting;
}

}  // namespace

double context::find_bound(array_view const& input, bound_target const& target, stream_ref stream,
                           options const& opts) const {
  check_target(target);
  require_uncaptured(*backend_, stream, "find_bound");
  options tried = opts;
  tried.abs_error = 0;
  tried.rel_error.reset();
  tried.pointwise_error.reset();
  check_options(tried, input.dtype);

  double const range = std::fmin(measure_under(tried, input, input, stream).wait().range,
                                 std::numeric_limits<double>::max());
  auto const bound_at = [&](double octaves) {
    return octaves < searched_octaves ? range * std::exp2(-octaves) : 0;
  };
  auto const frame_at = [&](double octaves) {
    tried.abs_error = bound_at(octaves);
    return compress(input, tried, stream);
  };
  u64 const bytes = array_bytes(describe(input));

  if (target.psnr) {
    buffer const memory = allocate(bytes, stream);
    mutable_array_view const restored{memory.data(), input.dtype, input.shape};
    auto const meets = [&](double octaves) {
      decompress(frame_at(octaves), restored, stream);
      return measure_under(tried, input, restored, stream).wait().psnr >= target.psnr;
    };
    return bound_at(meets(0) ? 0 : bisect(searched_octaves, 0, meets));
  }

  auto const ratio_at = [&](double octaves) {
    return static_cast<double>(bytes) / static_cast<double>(frame_at(octaves).wait_for_size());
  };
  auto const meets = [&](double octaves) { return ratio_at(octaves) >= target.ratio; };
  if (double const loosest = ratio_at(0); loosest < target.ratio) {
    fail(errc::invalid_argument, "the target ratio is out of reach: a bound as large as the ",
         "array's range gives a ratio under ", static_cast<u64>(loosest) + 1);
  }
  return meets(searched_octaves) ? 0 : bound_at(bisect(0, searched_octaves, meets));
}

}  // namespace gapless
