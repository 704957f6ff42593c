// Whole snapshots in pinned host memory, with the transfers overlapped on a side stream.
//
// Snapshot i passes through stage i % 2 on the GPU, in both directions: while the solver works on
// one stage, the link works on the other. The last two snapshots never leave their stages.
#include <array>

#include "cuda_handles.hpp"
#include "snapshots.hpp"

namespace fwi {
namespace {

using pinned_memory = std::unique_ptr<void, cudaError_t (*)(void*)>;

pinned_memory allocate_pinned(std::size_t bytes) {
  void* memory = nullptr;
  cuda_check(cudaMallocHost(&memory, bytes));
  return {memory, cudaFreeHost};
}

class pinned_snapshots final : public snapshots {
 public:
  explicit pinned_snapshots(solver& owner)
      : solver_{owner},
        size_{owner.plan().size},
        last_{owner.plan().snapshot_count()},
        main_{owner.device().stream().get()},
        stages_{owner.device().allocate<float>(2 * size_.cells())},
        host_{allocate_pinned(last_ * size_.bytes())} {}

  void save(int index) override {
    wait_for_transfer(index);
    solver_.device().copy(stage(index), solver_.wave().now.get(), size_.bytes());
    if (leaves_stage(index)) transfer(index, on_host(index), stage(index));
  }

  float const* load(int index) override {
    if (leaves_stage(index - 1)) transfer(index - 1, stage(index - 1), on_host(index - 1));
    wait_for_transfer(index);
    return stage(index);
  }

 private:
  bool leaves_stage(int index) const { return index >= 1 && index <= last_ - 2; }
  float* stage(int index) const { return stages_.get() + index % 2 * size_.cells(); }
  float* on_host(int index) const {
    return static_cast<float*>(host_.get()) + (index - 1) * size_.cells();
  }

  /// Runs after the solver's work so far, which is the last to have used the stage.
  void transfer(int index, float* to, float const* from) {
    cuda_check(cudaEventRecord(stage_released_.get(), main_));
    cuda_check(cudaStreamWaitEvent(side_.get(), stage_released_.get()));
    cuda_check(cudaMemcpyAsync(to, from, size_.bytes(), cudaMemcpyDefault, side_.get()));
    cuda_check(cudaEventRecord(transferred_[index % 2].get(), side_.get()));
  }

  void wait_for_transfer(int index) {
    cuda_check(cudaStreamWaitEvent(main_, transferred_[index % 2].get()));
  }

  solver& solver_;
  grid size_;
  int last_;
  cudaStream_t main_;
  device_array<float> stages_;
  pinned_memory host_;
  cuda_stream side_ = make_stream();
  cuda_event stage_released_ = make_event();
  std::array<cuda_event, 2> transferred_{make_event(), make_event()};
};

}  // namespace

std::unique_ptr<snapshots> make_pinned_snapshots(solver& owner) {
  return std::make_unique<pinned_snapshots>(owner);
}

}  // namespace fwi
