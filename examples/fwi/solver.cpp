#include "solver.hpp"

#include <utility>

#include "snapshots.hpp"

namespace fwi {
namespace {

wavefield make_wavefield(backend& device, grid size) {
  return {device.allocate<float>(size.cells()), device.allocate<float>(size.cells())};
}

}  // namespace

solver::solver(backend& device, survey plan)
    : device_{device},
      plan_{std::move(plan)},
      courant2_{device.allocate<float>(plan_.size.cells())},
      damping_{device.upload(damping_profiles(plan_))},
      wavelet_{device.upload(ricker_wavelet(plan_))},
      sources_{device.upload(plan_.sources)},
      receivers_{device.upload(plan_.receivers)},
      observed_{device.allocate<float>(plan_.sources.size() * samples_in(plan_.steps))},
      residuals_{device.allocate<float>(samples_in(plan_.steps))},
      gradient_{device.allocate<float>(plan_.size.cells())},
      wave_{make_wavefield(device, plan_.size)},
      adjoint_{make_wavefield(device, plan_.size)} {}

void solver::set_model(field const& speed) {
  auto const scale = static_cast<float>(plan_.dt / plan_.spacing);
  field courant2 = speed;
  for (float& value : courant2) value = (value * scale) * (value * scale);
  device_.copy(courant2_.get(), courant2.data(), plan_.size.bytes());
  device_.wait();
}

void solver::observe(field const& true_speed) {
  set_model(true_speed);
  for (shot_ = 0; std::cmp_less(shot_, plan_.sources.size()); ++shot_) {
    rewind();
    for (int step = 0; step < plan_.steps; ++step) {
      advance(step);
      record(step, nullptr, observed_.get() + shot_ * samples_in(plan_.steps));
    }
  }
}

void solver::forward(int shot, snapshots& keeper) {
  shot_ = shot;
  keeper.begin_shot();
  rewind();
  for (int step = 0; step < plan_.steps; ++step) {
    advance(step);
    record(step, observed_.get() + shot * samples_in(plan_.steps), residuals_.get());
    if ((step + 1) % plan_.every == 0) keeper.save((step + 1) / plan_.every);
  }
}

void solver::backward(snapshots& keeper) {
  silence(adjoint_);
  for (int step = plan_.steps; step > 0; --step) {
    imaging image;
    if (step % plan_.every == 0) {
      image = {keeper.load(step / plan_.every), gradient_.get(),
               static_cast<float>(2 * plan_.every)};
    }
    propagate(adjoint_, receiver_count(), receivers_.get(), residuals_.get() + samples_in(step - 1),
              image);
  }
}

double solver::misfit() const {
  double sum = 0;
  for (double const residual : device_.download(residuals_.get(), samples_in(plan_.steps))) {
    sum += residual * residual;
  }
  return sum / 2;
}

field solver::gradient() const { return device_.download(gradient_.get(), plan_.size.cells()); }

void solver::clear_gradient() { device_.zero(gradient_.get(), plan_.size.bytes()); }

void solver::rewind() { silence(wave_); }

void solver::advance(int step) {
  propagate(wave_, 1, sources_.get() + shot_, wavelet_.get() + step, {});
}

void solver::silence(wavefield& wave) {
  device_.zero(wave.now.get(), plan_.size.bytes());
  device_.zero(wave.before.get(), plan_.size.bytes());
}

void solver::propagate(wavefield& wave, int points, std::int64_t const* cells,
                       float const* amplitudes, imaging const& image) {
  device_.step(
      {plan_.size, courant2_.get(), damping_.get(), wave.now.get(), wave.before.get(), image});
  std::swap(wave.now, wave.before);
  device_.inject({points, cells, amplitudes, courant2_.get(), wave.now.get(), image});
}

void solver::record(int step, float const* observed, float* traces) {
  std::size_t const row = samples_in(step);
  device_.record({receiver_count(), receivers_.get(), wave_.now.get(),
                  observed != nullptr ? observed + row : nullptr, traces + row});
}

}  // namespace fwi
