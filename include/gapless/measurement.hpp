// How far a restored array lies from its original.
#pragma once

#include <memory>

namespace gapless {

namespace detail {
class stream_event;
}

/// The errors of the original's ordinary values, which are those that are finite and are not the
/// fill value. An error is infinite if an ordinary value came back as NaN or an infinity, or if any
/// other value did not come back bit for bit. A complex number's error is the modulus of the
/// difference, and the range is that of all real and imaginary parts.
struct error_stats {
  double max_error = 0;
  double mse = 0;  ///< The mean of the squared errors.

  /// 20 log10(range) - 10 log10(mse), in decibels. It is infinite if there is no error.
  double psnr = 0;

  double range = 0;  ///< The largest ordinary value minus the smallest.
};

/// The result of `context::measure`, which a GPU may still be computing. It may be destroyed at any
/// time, and that does not wait.
class measurement {
 public:
  /// Whether `wait` would return at once.
  [[nodiscard]] bool ready() const;

  /// Waits for this result, and for nothing later. If a graph captured the call, it waits for the
  /// latest replay.
  [[nodiscard]] error_stats wait() const;

 private:
  friend class context;
  measurement() = default;

  std::shared_ptr<error_stats> stats_;
  std::shared_ptr<detail::stream_event> written_;
};

}  // namespace gapless
