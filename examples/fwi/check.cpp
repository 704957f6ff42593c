// `fwi check`: the gradient is the misfit's derivative, however the snapshots are kept.
#include <cmath>
#include <cstdio>
#include <stdexcept>

#include "commands.hpp"
#include "snapshots.hpp"

namespace fwi {
namespace {

/// A smooth change of log(speed), widest along x and y, that reaches the receivers.
field bump(grid size) {
  auto const offset = [](int i, int extent) { return (i + 0.5) / extent - 0.5; };
  field direction(size.cells());
  for (int z = 0; z < size.nz; ++z) {
    for (int y = 0; y < size.ny; ++y) {
      for (int x = 0; x < size.nx; ++x) {
        double const distance =
            std::hypot(2 * (offset(z, size.nz) + 0.1), offset(y, size.ny), offset(x, size.nx));
        direction[size.at(z, y, x)] = static_cast<float>(std::exp(-8 * distance * distance));
      }
    }
  }
  return direction;
}

field gradient_with(solver& shot, snapshots& keeper) {
  shot.clear_gradient();
  shot.forward(0, keeper);
  shot.backward(keeper);
  return shot.gradient();
}

double misfit_along(solver& shot, field speed, field const& direction, float distance) {
  for (std::size_t i = 0; i < speed.size(); ++i) speed[i] *= std::exp(distance * direction[i]);
  shot.set_model(speed);
  no_snapshots keeper{shot};
  shot.forward(0, keeper);
  return shot.misfit();
}

bool report(solver const& shot, char const* what, double error, double limit) {
  bool const passed = error <= limit;
  std::printf("%dD  %-38s %9.2e %9.0e  %s\n", shot.plan().size.is_3d() ? 3 : 2, what, error, limit,
              passed ? "ok" : "FAILED");
  return passed;
}

bool check_derivative(backend& device, survey plan) {
  constexpr float distance = 2e-3F;
  plan.every = 1;
  field const speed = layered_model(plan.size);
  field const direction = bump(plan.size);
  solver shot{device, plan};
  shot.observe(layered_model(plan.size, 1));
  shot.set_model(speed);

  exact_snapshots exact{shot};
  field const gradient = gradient_with(shot, exact);
  double slope = 0;
  for (std::size_t i = 0; i < gradient.size(); ++i) slope += double{gradient[i]} * direction[i];

  double const ahead = misfit_along(shot, speed, direction, distance);
  double const behind = misfit_along(shot, speed, direction, -distance);
  double const expected = (ahead - behind) / (2 * distance);
  return report(shot, "gradient against finite differences", std::abs(slope / expected - 1), 1e-3);
}

bool check_keepers(backend& device, survey const& plan) {
  solver shot{device, plan};
  shot.observe(layered_model(plan.size, 1));
  shot.set_model(layered_model(plan.size));
  exact_snapshots exact{shot};
  field const reference = gradient_with(shot, exact);
  auto const agrees = [&](char const* what, snapshots& keeper, double limit) {
    return report(shot, what, relative_error(gradient_with(shot, keeper), reference), limit);
  };

  bool passed =
      agrees("checkpoints against exact", *make_checkpoints(shot, 10 * plan.size.bytes()), 0);
#if FWI_WITH_CUDA
  if (device.device().is_cuda()) {
    passed &= agrees("pinned against exact", *make_pinned_snapshots(shot), 0);
  }
#endif
  constexpr std::size_t budget = 64 << 20;
  for (gapless::codec const method : {gapless::codec::cosine, gapless::codec::wavelet}) {
    stored_snapshots stored{shot,
                            {.codec = method, .rel_error = 1e-4},
                            budget,
                            budget + plan.snapshot_count() * plan.size.bytes()};
    std::string const title = std::string{name_of(method)} + ", rel_error 1e-4, against exact";
    passed &= agrees(title.c_str(), stored, 1e-2);
  }
  return passed;
}

}  // namespace

int check(backend& device, flags& given) {
  int const edge = given.integer("--edge", 40, 32, 256);
  int const steps = given.integer("--steps", 320, 200, 100'000);
  given.finish();
  if (steps % 4 != 0) throw std::invalid_argument{"--steps must be a multiple of 4"};
  survey const cube = cube_survey(edge, steps, 4);
  survey const section = make_survey({2 * edge, 1, 3 * edge}, 16, 2 * steps, 4, 1);

  std::printf("%-42s %9s %9s\n", ("on " + to_string(device.device())).c_str(), "error", "limit");
  bool passed = true;
  for (survey const* const plan : {&section, &cube}) {
    passed &= check_derivative(device, *plan);
    passed &= check_keepers(device, *plan);
  }
  return passed ? 0 : 1;
}

}  // namespace fwi
