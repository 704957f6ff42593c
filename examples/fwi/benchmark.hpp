// What `fwi large` and `fwi compare` share: one 3D shot, and how a store is measured on it.
#pragma once

#include <cstdio>
#include <gapless/gapless.hpp>

#include "flags.hpp"
#include "snapshots.hpp"
#include "timing.hpp"

namespace fwi {

/// The defaults are for a GPU. The CPU has its own, which take seconds.
[[nodiscard]] inline survey read_cube(backend const& device, flags& given, int edge, int steps) {
  bool const on_gpu = device.device().is_cuda();
  edge = given.integer("--edge", on_gpu ? edge : 64, 32, 2048);
  steps = given.integer("--steps", on_gpu ? steps : 400, 1, 100'000);
  return cube_survey(edge, steps, given.integer("--every", 4, 1, 1000));
}

[[nodiscard]] inline double to_mib(std::size_t bytes) { return static_cast<double>(bytes) / mib; }

/// The shot runs in the sharp layers, which compress worse than a smoothed model would, against
/// data from layers that lie a little higher.
inline void prepare(solver& shot) {
  survey const& plan = shot.plan();
  std::printf("%d^3 cells on %s, %d steps, %d snapshots of %.1f MiB: %.2f GiB raw\n\n",
              plan.size.nx, to_string(shot.device().device()).c_str(), plan.steps,
              plan.snapshot_count(), to_mib(plan.size.bytes()),
              to_mib(plan.snapshot_count() * plan.size.bytes()) / 1024);
  shot.observe(layered_model(plan.size, 0.25));
  shot.set_model(layered_model(plan.size));
}

/// An untimed forward sweep, which also warms the store. Returns the state of the store at its
/// fullest, once every frame has settled.
[[nodiscard]] inline gapless::store_stats fill(solver& shot, stored_snapshots& keeper) {
  shot.forward(0, keeper);
  keeper.store().flush();
  return keeper.store().stats();
}

}  // namespace fwi
