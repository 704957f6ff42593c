// Running products of compressed weights, and judging them against plain loops in float64.
#pragma once

#include <cmath>

#include "support/weights.hpp"

namespace gapless::test {

/// Each result must be within one rounding of the exact one, plus what float32 sums can lose.
/// cuBLAS may round once more, before it adds the bias.
inline testing::AssertionResult is_the_product(field const& y, field const& x, field const& w,
                                               field const* bias, bool may_round_twice = false) {
  std::uint64_t const rows = w.desc.shape[0];
  std::uint64_t const columns = w.desc.shape[1];
  std::vector<double> const xs = doubles_of(x);
  std::vector<double> const ws = doubles_of(w);
  for (std::uint64_t i = 0; i < y.desc.shape.count(); ++i) {
    double exact = bias != nullptr ? bias->at(i % rows) : 0;
    double magnitude = std::abs(exact);
    for (std::uint64_t k = 0; k < columns; ++k) {
      double const term = xs[i / rows * columns + k] * ws[i % rows * columns + k];
      exact += term;
      magnitude += std::abs(term);
    }
    double const found = y.at(i);
    double const rounded =
        std::abs(exact) + (may_round_twice ? std::abs(exact - bias->at(i % rows)) : 0);
    bool const holds = std::isnan(exact)   ? std::isnan(found)
                       : std::isinf(exact) ? found == exact
                                           : std::abs(found - exact) <=
                                                 rounded * 0x1p-8 + magnitude * 0x1p-17 + 1e-37;
    if (!holds) {
      return testing::AssertionFailure()
             << w << ", " << x.desc.shape.count() / std::max<std::uint64_t>(columns, 1)
             << " tokens: result " << i << " is " << found << ", not " << exact;
    }
  }
  return testing::AssertionSuccess();
}

class WithWeights : public OnEveryDevice {
 protected:
  [[nodiscard]] compressed_array frame_of(field const& w) const {
    fenced const values = put(w.values);
    return ctx().compact(ctx().compress(w.in(values), w.desc.options, stream()), stream());
  }

  [[nodiscard]] field product(field const& x, compressed_array const& w,
                              field const* bias = nullptr) const {
    field y{{x.desc.dtype, {x.desc.shape[0], w.descriptor().shape[0]}}, {}, "product"};
    fenced const input = put(x.values);
    fenced const added = put(bias != nullptr ? bias->values : bytes{});
    fenced const out = garbage(array_bytes(y.desc));
    ctx().linear(x.in(input), w,
                 bias != nullptr ? std::optional<array_view>{bias->in(added)} : std::nullopt,
                 y.in(out), stream());
    ctx().check(stream());
    y.values = out.read();
    return y;
  }

  static field activations(shape const& extents, dtype type = dtype::bfloat16,
                           std::uint64_t seed = 5) {
    return make_field("noise", {type, extents}, seed);
  }

  /// The one event that `call` leaves in a trace for `linear`.
  static trace_event traced_linear(std::function<void()> const& call) {
    trace const recording;
    call();
    std::vector<trace_event> events = recording.events();
    std::erase_if(events, [](trace_event const& event) { return event.operation != "linear"; });
    EXPECT_EQ(events.size(), 1);
    return events.at(0);
  }
};

}  // namespace gapless::test
