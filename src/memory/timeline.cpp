#include "memory/timeline.hpp"

#if GAPLESS_WITH_CUDA
#include "core/per_gpu.hpp"
#include "memory/cuda_timeline.hpp"
#endif

namespace gapless::detail {

mark_ptr captured_mark() {
  struct in_a_graph final : mark {
    [[nodiscard]] bool in_graph() const noexcept override { return true; }
    [[nodiscard]] bool precedes_work_on(stream_ref /*stream*/) const noexcept override {
      return false;
    }
    bool passed() noexcept override { return false; }
    void wait() override {}
  };
  return std::make_shared<in_a_graph>();
}

timeline* timeline_of([[maybe_unused]] stream_ref stream) {
#if GAPLESS_WITH_CUDA
  if (gpu_count() > 0) return &per_gpu<cuda_timeline>::of(gpu_of(stream));
#endif
  return nullptr;
}

void release_finished_everywhere() noexcept {
#if GAPLESS_WITH_CUDA
  for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) {
    if (timeline* const progress = per_gpu<cuda_timeline>::find(ordinal))
      progress->release_finished();
  }
#endif
}

}  // namespace gapless::detail
