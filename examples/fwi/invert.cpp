// `fwi invert`: a 2D inversion, once with exact snapshots and once with a store.
//
// The unknowns are log(speed) on the solver's grid, which is the model with a sponge all round.
// The top rows are taken as known: the water if there is any, and at least those of the sources
// and receivers. Below them, a gain that grows with depth makes up for the spreading of the waves.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <sstream>
#include <utility>

#include "commands.hpp"
#include "files.hpp"
#include "lbfgs.hpp"
#include "snapshots.hpp"

namespace fwi {
namespace {

constexpr int sponge = 24;
constexpr int least_known_rows = 6;
constexpr double max_move = 0.1;     // of log(speed), in one iteration
constexpr double max_courant = 0.5;  // the scheme is stable up to 0.55 in 2D

/// The cells of `values` that lie at least `margin` from its top and left.
section crop(field const& values, grid size, int margin, int width, int depth) {
  section model{width, depth};
  for (int x = 0; x < width; ++x) {
    for (int z = 0; z < depth; ++z)
      model.speed.push_back(values[size.at(margin + z, 0, margin + x)]);
  }
  return model;
}

section built_in_model() {
  grid const size{.nz = 64, .nx = 160};
  return crop(layered_model(size), size, 0, size.nx, size.nz);
}

/// Repeats the model's edges through the sponge.
field pad(section const& model, grid size) {
  field speed(size.cells());
  for (int z = 0; z < size.nz; ++z) {
    for (int x = 0; x < size.nx; ++x) {
      int const column = std::clamp(x - sponge, 0, model.width - 1);
      speed[size.at(z, 0, x)] =
          model.speed[column * model.depth + std::clamp(z - sponge, 0, model.depth - 1)];
    }
  }
  return speed;
}

/// Of the padded model.
int known_rows(field const& speed, grid size) {
  auto const rock = std::ranges::find_if(speed, [&](float v) { return v != speed.front(); });
  return std::max(static_cast<int>((rock - speed.begin()) / size.nx), sponge + least_known_rows);
}

/// A Gaussian blur of the slowness, which keeps travel times, from row `top` down.
field smooth(field speed, grid size, int top, double sigma) {
  auto const reach = static_cast<int>(3 * sigma);
  for (auto const& [dz, dx] : {std::pair{0, 1}, std::pair{1, 0}}) {
    field const sharp = speed;
    for (int z = top; z < size.nz; ++z) {
      for (int x = 0; x < size.nx; ++x) {
        double weights = 0;
        double slowness = 0;
        for (int k = -reach; k <= reach; ++k) {
          double const weight = std::exp(-k * k / (2 * sigma * sigma));
          weights += weight;
          slowness += weight / sharp[size.at(std::clamp(z + k * dz, top, size.nz - 1), 0,
                                             std::clamp(x + k * dx, 0, size.nx - 1))];
        }
        speed[size.at(z, 0, x)] = static_cast<float>(weights / slowness);
      }
    }
  }
  return speed;
}

struct inversion {
  field speed;
  std::vector<double> misfits;
  double seconds;
};

inversion run(solver& shots, snapshots& keeper, field const& start, int top, int iterations) {
  survey const& plan = shots.plan();
  double const fastest = max_courant * plan.spacing / plan.dt;
  auto const to_speed = [&](point const& logs) {
    field speed(logs.size());
    std::ranges::transform(logs, speed.begin(), [&](double v) {
      return static_cast<float>(std::min(std::exp(v), fastest));
    });
    return speed;
  };
  auto const objective = [&](point const& logs) {
    shots.set_model(to_speed(logs));
    shots.clear_gradient();
    double misfit = 0;
    for (int shot = 0; std::cmp_less(shot, plan.sources.size()); ++shot) {
      shots.forward(shot, keeper);
      shots.backward(keeper);
      misfit += shots.misfit();
    }
    field const gradient = shots.gradient();
    return evaluation{misfit, {gradient.begin(), gradient.end()}};
  };

  point logs(start.size());
  point gain(start.size());
  for (std::size_t cell = 0; cell < start.size(); ++cell) {
    int const z = static_cast<int>(cell / plan.size.nx);
    logs[cell] = std::log(double{start[cell]});
    gain[cell] = z < top ? 0 : z - sponge;
  }

  auto const began = std::chrono::steady_clock::now();
  descent const path = minimize(objective, std::move(logs), gain, max_move, iterations);
  std::chrono::duration<double> const elapsed = std::chrono::steady_clock::now() - began;
  return {to_speed(path.solution), path.values, elapsed.count()};
}

void print_misfits(inversion const& exact, inversion const& stored) {
  std::printf("%9s %12s %12s\n", "iteration", "exact", "store");
  for (std::size_t i = 0; i < exact.misfits.size(); ++i) {
    std::printf("%9zu %12.5e %12.5e\n", i, exact.misfits[i], stored.misfits[i]);
  }
  std::printf("%9s %12.2f %12.2f\n\n", "seconds", exact.seconds, stored.seconds);
  double const difference = std::abs(stored.misfits.back() - exact.misfits.back());
  std::printf("final misfits differ by %.3f%%\n",
              difference == 0 ? 0 : 100 * difference / exact.misfits.back());
}

std::string misfits_csv(inversion const& exact, inversion const& stored) {
  std::ostringstream csv;
  csv << "iteration,exact,store\n";
  for (std::size_t i = 0; i < exact.misfits.size(); ++i) {
    csv << i << ',' << exact.misfits[i] << ',' << stored.misfits[i] << '\n';
  }
  return csv.str();
}

survey read_survey(flags& given, section const& model, bool on_gpu) {
  int const every = given.integer("--every", 4, 1, 1000);
  int const steps =
      given.integer("--steps", (12 * model.depth + every - 1) / every * every, 1, 1'000'000);
  int const shots = given.integer("--shots", on_gpu ? 10 : 3, 1, 1000);
  grid const size{.nz = model.depth + 2 * sponge,
                  .nx = (model.width + 2 * sponge + lanes - 1) / lanes * lanes};
  survey plan = make_survey(size, sponge, steps, every, shots);
  plan.spacing = given.number("--spacing", 20, 1e-3, 1e4);
  plan.peak_hz = given.number("--hz", 100 / plan.spacing, 1e-3, 1e6);
  plan.dt = max_courant * plan.spacing / (1.1 * std::ranges::max(model.speed));
  return plan;
}

}  // namespace

int invert(backend& device, flags& given) {
  bool const on_gpu = device.device().is_cuda();
  std::string const model_file = given.text("--model", "");
  std::filesystem::path const folder = given.text("-o", "");
  section const model = model_file.empty() ? built_in_model() : read_npy(model_file);
  survey const plan = read_survey(given, model, on_gpu);
  int const iterations = given.integer("--iterations", on_gpu ? 15 : 8, 1, 10'000);
  double const sigma = given.number("--smooth", 8, 0.5, 200);
  double const bound = given.number("--rel-error", 1e-3, 0, 1);
  std::size_t const gpu_bytes = given.memory("--gpu-mib", 1024);
  std::size_t const host_bytes = given.memory("--host-mib", 4096);
  gapless::codec const method = given.codec();
  given.finish();
  if (!folder.empty()) std::filesystem::create_directories(folder);

  std::printf("%d x %d cells of %g m on %s, %zu shots at %g Hz, %d steps of %.2f ms\n", model.width,
              model.depth, plan.spacing, to_string(device.device()).c_str(), plan.sources.size(),
              plan.peak_hz, plan.steps, 1e3 * plan.dt);
  field const truth = pad(model, plan.size);
  int const top = known_rows(truth, plan.size);
  field const start = smooth(truth, plan.size, top, sigma);
  solver shots{device, plan};
  shots.observe(truth);

  exact_snapshots whole{shots};
  stored_snapshots compressed{shots, {.codec = method, .rel_error = bound}, gpu_bytes, host_bytes};
  inversion const exact = run(shots, whole, start, top, iterations);
  inversion const stored = run(shots, compressed, start, top, iterations);

  shots.forward(static_cast<int>(plan.sources.size() / 2), compressed);
  compressed.store().flush();
  std::printf("store: %s, rel_error %g, ratio %.1f on the middle shot\n\n",
              std::string{name_of(method)}.c_str(), bound, compressed.store().stats().ratio);
  print_misfits(exact, stored);

  auto const cropped = [&](field const& speed) {
    return crop(speed, plan.size, sponge, model.width, model.depth);
  };
  auto const error = [&](field const& speed) {
    return 100 * relative_error(cropped(speed).speed, model.speed);
  };
  std::printf("model error: %.3f%% at the start, %.3f%% exact, %.3f%% store\n", error(start),
              error(exact.speed), error(stored.speed));
  if (!folder.empty()) {
    write_files(folder, {{"true.npy", to_npy(model)},
                         {"start.npy", to_npy(cropped(start))},
                         {"exact.npy", to_npy(cropped(exact.speed))},
                         {"store.npy", to_npy(cropped(stored.speed))},
                         {"misfits.csv", misfits_csv(exact, stored)}});
  }
  return 0;
}

}  // namespace fwi
