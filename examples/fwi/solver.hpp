// The two sweeps of one shot, on either device.
//
// The forward sweep records the residuals and offers snapshots 1, 2, ... to a `snapshots`. The
// backward sweep asks for them in reverse, and adds the shot's gradient to a running sum. Neither
// waits for the device or allocates.
#pragma once

#include <vector>

#include "backend.hpp"
#include "survey.hpp"

namespace fwi {

class snapshots;

/// The two time levels of a wave.
struct wavefield {
  device_array<float> now;
  device_array<float> before;
};

class solver {
 public:
  solver(backend& device, survey plan);

  [[nodiscard]] backend& device() const { return device_; }
  [[nodiscard]] survey const& plan() const { return plan_; }

  /// Waits.
  void set_model(field const& speed);

  /// Sets the model, and records every shot in it as the data to be fitted.
  void observe(field const& true_speed);

  void forward(int shot, snapshots& keeper);
  void backward(snapshots& keeper);

  /// Half the sum of the squared residuals of the last forward sweep. Waits.
  [[nodiscard]] double misfit() const;

  /// The derivative of the misfit by log(speed), summed since `clear_gradient`. Waits.
  [[nodiscard]] field gradient() const;
  void clear_gradient();

  // -- For a `snapshots`, which may overwrite the forward wave once its sweep is over ---------

  [[nodiscard]] wavefield& wave() { return wave_; }

  /// Puts the forward wave at rest, as it is at step 0.
  void rewind();

  /// Takes the forward wave from `step` to the next.
  void advance(int step);

 private:
  void silence(wavefield& wave);
  void propagate(wavefield& wave, int points, std::int64_t const* cells, float const* amplitudes,
                 imaging const& image);
  void record(int step, float const* observed, float* traces);

  [[nodiscard]] int receiver_count() const { return static_cast<int>(plan_.receivers.size()); }
  [[nodiscard]] std::size_t samples_in(int steps) const { return plan_.receivers.size() * steps; }

  backend& device_;
  survey plan_;
  int shot_ = 0;
  device_array<float> courant2_;
  device_array<float> damping_;
  device_array<float> wavelet_;
  device_array<std::int64_t> sources_;
  device_array<std::int64_t> receivers_;
  device_array<float> observed_;   // (shot, step, receiver)
  device_array<float> residuals_;  // (step, receiver)
  device_array<float> gradient_;
  wavefield wave_;
  wavefield adjoint_;
};

}  // namespace fwi
