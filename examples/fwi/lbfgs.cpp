#include "lbfgs.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

namespace fwi {
namespace {

constexpr std::size_t remembered_steps = 8;
constexpr int max_trials = 6;

/// A step, and the change of the gradient over it.
struct secant {
  point step;
  point change;
};

double dot(point const& a, point const& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

point plus(point a, double factor, point const& b) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] += factor * b[i];
  return a;
}

point times(point a, double factor, point const& b) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] *= factor * b[i];
  return a;
}

/// The estimated inverse Hessian times `uphill`, by the two-loop recursion.
point newton_step(point uphill, std::vector<secant> const& history, point const& preconditioner) {
  std::vector<double> shares(history.size());
  for (std::size_t i = history.size(); i-- > 0;) {
    auto const& [step, change] = history[i];
    shares[i] = dot(step, uphill) / dot(step, change);
    uphill = plus(std::move(uphill), -shares[i], change);
  }
  double scale = 1;
  if (!history.empty()) {
    auto const& [step, change] = history.back();
    scale = dot(step, change) / dot(change, times(change, 1, preconditioner));
  }
  uphill = times(std::move(uphill), scale, preconditioner);
  for (std::size_t i = 0; i < history.size(); ++i) {
    auto const& [step, change] = history[i];
    double const correction = shares[i] - dot(change, uphill) / dot(step, change);
    uphill = plus(std::move(uphill), correction, step);
  }
  return uphill;
}

}  // namespace

descent minimize(std::function<evaluation(point const&)> const& objective, point start,
                 point const& preconditioner, double max_move, int iterations) {
  evaluation here = objective(start);
  descent path{std::move(start), {here.value}};
  std::vector<secant> history;

  for (int iteration = 0; iteration < iterations; ++iteration) {
    point const uphill = newton_step(here.gradient, history, preconditioner);
    double const largest =
        std::abs(std::ranges::max(uphill, {}, [](double v) { return std::abs(v); }));
    if (largest == 0) break;

    // Until a step has shown the curvature, the direction has no scale of its own.
    double length = history.empty() ? max_move / 4 / largest : std::min(1.0, max_move / largest);
    bool moved = false;
    for (int trial = 0; trial < max_trials && !moved; ++trial, length /= 2) {
      point next = plus(path.solution, -length, uphill);
      evaluation there = objective(next);
      moved = there.value < here.value;
      if (!moved) continue;
      secant latest{plus(next, -1, path.solution), plus(there.gradient, -1, here.gradient)};
      if (dot(latest.step, latest.change) > 0) history.push_back(std::move(latest));
      if (history.size() > remembered_steps) history.erase(history.begin());
      path.solution = std::move(next);
      here = std::move(there);
    }
    if (!moved) break;
    path.values.push_back(here.value);
  }
  path.values.resize(iterations + 1, here.value);
  return path;
}

}  // namespace fwi
