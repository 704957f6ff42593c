// An experiment on the host: its grid, timing, sources and receivers, and a model to run it in.
#pragma once

#include <cstdint>
#include <vector>

#include "stencil.hpp"

namespace fwi {

/// A speed in m/s, or a gradient, for every cell.
using field = std::vector<float>;

struct survey {
  grid size;
  int sponge = 0;  ///< Cells at every edge, the `radius` that stay zero among them.
  int steps = 0;
  int every = 4;  ///< Steps from one snapshot to the next.
  double spacing = 10;
  double dt = 0.9e-3;
  double peak_hz = 12;
  std::vector<std::int64_t> sources{};  ///< One cell for each shot.
  std::vector<std::int64_t> receivers{};

  [[nodiscard]] int snapshot_count() const { return steps / every; }
};

/// Spreads the sources along x and the receivers over x and y, just below the sponge. Throws if
/// the grid or the number of steps does not suit the solver.
[[nodiscard]] survey make_survey(grid size, int sponge, int steps, int every, int shots);

/// One shot in a cube.
[[nodiscard]] survey cube_survey(int edge, int steps, int every);

/// Twelve faulted, dipping layers of 1500 to 4500 m/s, raised by `lift` of one layer's thickness.
[[nodiscard]] field layered_model(grid size, double lift = 0);

[[nodiscard]] std::vector<float> ricker_wavelet(survey const& plan);

/// As `step_args::damping` wants it.
[[nodiscard]] std::vector<float> damping_profiles(survey const& plan);

/// |values - reference| / |reference| in the L2 norm, over the cells from `first` on.
[[nodiscard]] double relative_error(field const& values, field const& reference,
                                    std::size_t first = 0);

}  // namespace fwi
