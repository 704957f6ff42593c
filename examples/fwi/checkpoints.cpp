// Binomial checkpointing (Griewank's Revolve): the fewest recomputed steps for the memory.
//
// Checkpoints form a stack, in order of time. Beneath it lies the wave at rest, which takes no
// memory. The first forward sweep already lays the stack down, and recomputation runs in the
// solver's own forward wave, so the whole budget goes to checkpoints.
#include <algorithm>
#include <cstdint>
#include <vector>

#include "snapshots.hpp"

namespace fwi {
namespace {

/// The most states that `slots` checkpoints can reverse if no step runs over `repeats` times.
std::int64_t reach(int slots, int repeats) {
  std::int64_t states = 1;
  for (int i = 1; i <= repeats; ++i) states = states * (slots + i) / i;
  return states;
}

/// How far the next checkpoint lies from the first of `states`, which holds one of the `slots`.
int best_stride(int states, int slots) {
  int repeats = 1;
  while (reach(slots, repeats) < states) ++repeats;
  return static_cast<int>(
      std::min(reach(slots, repeats - 1), states - reach(slots - 1, repeats - 1)));
}

class checkpoints final : public snapshots {
 public:
  checkpoints(solver& owner, std::size_t bytes)
      : solver_{owner},
        size_{owner.plan().size},
        last_{owner.plan().snapshot_count()},
        slots_{static_cast<int>(std::min<std::size_t>(bytes / (2 * size_.bytes()), last_))},
        fields_{owner.device().allocate<float>(2 * slots_ * size_.cells())} {}

  void begin_shot() override {
    stack_.clear();
    first_sweep_stop_ = next_stop(last_);
  }

  void save(int index) override {
    if (index != first_sweep_stop_ || index == last_) return;
    push(index);
    first_sweep_stop_ = next_stop(last_);
  }

  float const* load(int index) override {
    if (index == last_) return solver_.wave().now.get();
    while (top() > index) stack_.pop_back();
    if (top() == index) return top_fields();

    restore();
    int const every = solver_.plan().every;
    while (true) {
      int const stop = next_stop(index);
      for (int step = top() * every; step < stop * every; ++step) solver_.advance(step);
      if (stop == index) return solver_.wave().now.get();
      push(stop);
    }
  }

 private:
  int top() const { return stack_.empty() ? 0 : stack_.back(); }
  float* top_fields() const { return fields_.get() + 2 * (stack_.size() - 1) * size_.cells(); }

  int next_stop(int target) const {
    int const free_slots = slots_ - static_cast<int>(stack_.size());
    return free_slots == 0 ? target : top() + best_stride(target - top() + 1, free_slots + 1);
  }

  void push(int index) {
    stack_.push_back(index);
    wavefield const& wave = solver_.wave();
    solver_.device().copy(top_fields(), wave.now.get(), size_.bytes());
    solver_.device().copy(top_fields() + size_.cells(), wave.before.get(), size_.bytes());
  }

  void restore() {
    if (stack_.empty()) return solver_.rewind();
    wavefield const& wave = solver_.wave();
    solver_.device().copy(wave.now.get(), top_fields(), size_.bytes());
    solver_.device().copy(wave.before.get(), top_fields() + size_.cells(), size_.bytes());
  }

  solver& solver_;
  grid size_;
  int last_;
  int slots_;
  device_array<float> fields_;
  std::vector<int> stack_;
  int first_sweep_stop_ = 0;
};

}  // namespace

std::unique_ptr<snapshots> make_checkpoints(solver& owner, std::size_t bytes) {
  return std::make_unique<checkpoints>(owner, bytes);
}

}  // namespace fwi
