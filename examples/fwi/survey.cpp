#include "survey.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <stdexcept>

namespace fwi {

survey make_survey(grid size, int sponge, int steps, int every, int shots) {
  if (size.nx % lanes != 0) throw std::invalid_argument{"the grid's width must be a multiple of 4"};
  if (steps % every != 0) throw std::invalid_argument{"--steps must be a multiple of --every"};

  survey plan{.size = size, .sponge = sponge, .steps = steps, .every = every};
  int const width = size.nx - 2 * sponge;
  for (int shot = 0; shot < shots; ++shot) {
    int const x = sponge + (2 * shot + 1) * width / (2 * shots);
    plan.sources.push_back(size.at(sponge + 3, size.ny / 2, x));
  }
  int const stride = size.is_3d() ? 4 : 2;
  int const margin_y = size.is_3d() ? sponge : 0;
  for (int y = margin_y; y < size.ny - margin_y; y += stride) {
    for (int x = sponge; x < size.nx - sponge; x += stride) {
      plan.receivers.push_back(size.at(sponge + 1, y, x));
    }
  }
  return plan;
}

survey cube_survey(int edge, int steps, int every) {
  return make_survey({edge, edge, edge}, std::clamp(edge / 6, 8, 40), steps, every, 1);
}

field layered_model(grid size, double lift) {
  std::vector<float> layer_speed(20);
  for (std::size_t i = 0; i < layer_speed.size(); ++i) {
    auto const layer = static_cast<double>(i);
    layer_speed[i] = static_cast<float>(1600 + 170 * layer + 160 * std::sin(2.3 * layer));
  }

  // Ripples of up to 2%, a few cells long, scatter the waves within each layer.
  std::vector<float> ripple(size.nz + size.ny + size.nx);
  for (std::size_t i = 0; i < ripple.size(); ++i) {
    auto const cell = static_cast<double>(i);
    ripple[i] = static_cast<float>(std::sin(0.19 * cell) + std::sin(0.47 * cell + 1)) / 2;
  }

  field speed(size.cells());
  for (int z = 0; z < size.nz; ++z) {
    for (int y = 0; y < size.ny; ++y) {
      double const down = static_cast<double>(z) / size.nz;
      double const folded = 12 * down + 0.32 * std::sin(11.0 * y / size.ny) + lift;
      for (int x = 0; x < size.nx; ++x) {
        double const along = static_cast<double>(x) / size.nx;
        double const layer = folded + 1.4 * along + (along + 0.3 * down > 0.65 ? 0.57 : 0);
        speed[size.at(z, y, x)] = layer_speed[static_cast<int>(std::max(layer, 0.0))] *
                                  (1 + 0.02F * ripple[x + y] * ripple[z + y] * ripple[x + z]);
      }
    }
  }
  return speed;
}

std::vector<float> ricker_wavelet(survey const& plan) {
  std::vector<float> wavelet(plan.steps);
  for (int step = 0; step < plan.steps; ++step) {
    double const phase = std::numbers::pi * (plan.peak_hz * step * plan.dt - 1.2);
    wavelet[step] = static_cast<float>((1 - 2 * phase * phase) * std::exp(-phase * phase));
  }
  return wavelet;
}

std::vector<float> damping_profiles(survey const& plan) {
  constexpr double speed = 1800;  // a wave this fast loses as much in any sponge, on any grid
  double const peak = 10 * (speed * plan.dt / plan.spacing) / plan.sponge;
  std::vector<float> profiles;
  for (int const extent : {plan.size.nx, plan.size.ny, plan.size.nz}) {
    for (int i = 0; i < extent; ++i) {
      int const inside = extent == 1 ? 0 : std::max(plan.sponge - std::min(i, extent - 1 - i), 0);
      profiles.push_back(static_cast<float>(peak * inside * inside / (plan.sponge * plan.sponge)));
    }
  }
  return profiles;
}

double relative_error(field const& values, field const& reference, std::size_t first) {
  double error = 0;
  double norm = 0;
  for (std::size_t i = first; i < reference.size(); ++i) {
    double const exact = reference[i];
    error += (values[i] - exact) * (values[i] - exact);
    norm += exact * exact;
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

}  // namespace fwi
