// Limited-memory BFGS with a diagonal preconditioner, and a step that is halved until it helps.
#pragma once

#include <functional>
#include <vector>

namespace fwi {

using point = std::vector<double>;

struct evaluation {
  double value;
  point gradient;
};

struct descent {
  point solution;
  std::vector<double> values;  ///< At the start, and after each iteration.
};

/// No coordinate moves by more than `max_move` in one iteration, and one whose preconditioner is
/// zero never moves. Once no step lowers the value, the remaining iterations repeat it.
[[nodiscard]] descent minimize(std::function<evaluation(point const&)> const& objective,
                               point start, point const& preconditioner, double max_move,
                               int iterations);

}  // namespace fwi
