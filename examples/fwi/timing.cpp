#include "timing.hpp"

#include <algorithm>
#include <chrono>
#include <vector>

namespace fwi {
namespace {

/// Wraps a keeper. Even spans are the solver's, and odd ones the keeper's.
class stopwatch final : public snapshots {
 public:
  stopwatch(backend& device, snapshots& keeper) : device_{device}, keeper_{keeper} {
    device_.wait();
    start_ = std::chrono::steady_clock::now();
    mark();
  }

  void begin_shot() override { keeper_.begin_shot(); }

  void save(int index) override {
    mark();
    keeper_.save(index);
    mark();
  }

  float const* load(int index) override {
    mark();
    float const* const snapshot = keeper_.load(index);
    mark();
    return snapshot;
  }

  shot_time stop() {
    mark();
    std::vector<double> const reached = device_.take_marks();
    shot_time time{.total = reached.back()};
    for (std::size_t span = 0; span + 1 < reached.size(); ++span) {
      double const length = reached[span + 1] - reached[span];
      double const late = std::min(std::max(enqueued_[span + 1] - reached[span], 0.0), length);
      if (span % 2 == 0) {
        time.late_in_solver += late;
      } else {
        time.in_keeper += length;
        time.late_in_keeper += late;
      }
    }
    return time;
  }

 private:
  void mark() {
    device_.mark();
    enqueued_.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count());
  }

  backend& device_;
  snapshots& keeper_;
  std::chrono::steady_clock::time_point start_;
  std::vector<double> enqueued_;
};

/// Compresses each snapshot into one frame, and decodes it straight away.
class round_trips final : public snapshots {
 public:
  round_trips(solver& owner, gapless::context const& context, gapless::options const& codec)
      : solver_{owner},
        context_{context},
        stream_{owner.device().stream()},
        size_{owner.plan().size},
        decoded_{owner.device().allocate<float>(size_.cells())},
        frame_{context.compress(view_of(decoded_.get(), size_), codec, stream_)} {}

  void save(int /*index*/) override {
    context_.compress_into(view_of(solver_.wave().now.get(), size_), frame_, stream_);
    context_.decompress(frame_, view_of(decoded_.get(), size_), stream_);
  }

  float const* load(int /*index*/) override { return decoded_.get(); }

 private:
  solver& solver_;
  gapless::context const& context_;
  gapless::stream_ref stream_;
  grid size_;
  device_array<float> decoded_;
  gapless::compressed_array frame_;
};

}  // namespace

shot_time time_shot(solver& shot, snapshots& keeper) {
  shot.clear_gradient();
  stopwatch timed{shot.device(), keeper};
  shot.forward(0, timed);
  shot.backward(timed);
  return timed.stop();
}

double time_codec(solver& shot, gapless::context const& context, gapless::options const& codec) {
  round_trips keeper{shot, context, codec};
  stopwatch timed{shot.device(), keeper};
  shot.forward(0, timed);
  shot_time const time = timed.stop();
  return time.in_keeper - time.late_in_keeper;
}

}  // namespace fwi
