#include "memory/timeline.hpp"

#include <utility>

#include "core/driver.hpp"
#include "memory/buffer_access.hpp"

#if GAPLESS_WITH_CUDA
#include "core/per_gpu.hpp"
#include "memory/cuda_timeline.hpp"
#endif

namespace gapless::detail {

bool mark::passed() noexcept {
  if (is_over_) return true;
  if (!query()) return false;
  if (!in_graph()) is_over_ = true;
  return true;
}

void mark::wait() {
  if (is_over_) return;
  synchronize();
  if (!in_graph()) is_over_ = true;
}

mark_ptr timeline::record(stream_ref stream) {
  mark_ptr made = record_event(stream, identify(stream));
  if (made->in_graph()) hold_for_graph(stream, {nullptr, [made](void*) { made->is_over_ = true; }});
  return made;
}

void timeline::order_after(mark_ptr const& earlier, stream_ref stream) {
  if (earlier->is_over()) return;
  stream_id const later = identify(stream);
  bool const is_captured = later.capture != 0;

  // Within and between graphs, order is the caller's to give.
  if (is_captured ? earlier->in_graph() || earlier->passed() : earlier->precedes_work_on(later))
    return;
  wait_for_event(*earlier, stream, is_captured);
  if (is_captured) hold_for_graph(stream, earlier);
}

void timeline::hold_until(mark_ptr const& end, std::shared_ptr<void> thing) {
  std::scoped_lock const lock{held_mutex_};
  held_[end->stream()].push_back({end, std::move(thing)});
  ++releasable_;
}

void timeline::hold(stream_ref stream, std::shared_ptr<void> thing) {
  if (stream_id const id = identify(stream); id.capture != 0) {
    hold_for_graph(stream, std::move(thing));
  } else {
    hold_until(record_event(stream, id), std::move(thing));
  }
}

void timeline::orphan(std::shared_ptr<void> thing) {
  std::scoped_lock const lock{orphans_mutex_};
  orphans_.push_back(std::move(thing));
  ++releasable_;
}

std::shared_ptr<void> timeline::late_reference(buffer memory) const {
  return {nullptr, [idle = idle_stream(), kept = std::move(memory)](void*) mutable {
            buffer_access::release_late(kept, idle);
          }};
}

void timeline::release_finished() noexcept {
  if (releasable_ == 0) return;
  releasing_scope const releasing;
  std::vector<std::shared_ptr<void>> finished;  // destroyed after the locks
  {
    std::scoped_lock const lock{orphans_mutex_};
    finished.swap(orphans_);
  }
  std::scoped_lock const lock{held_mutex_};
  try {
    for (auto queue = held_.begin(); queue != held_.end();) {
      auto& things = queue->second;
      for (; !things.empty() && things.front().end->passed(); things.pop_front())
        finished.push_back(std::move(things.front().thing));
      queue = things.empty() ? held_.erase(queue) : std::next(queue);
    }
  } catch (std::bad_alloc const&) {  // NOLINT(bugprone-empty-catch): a later call takes the rest
  }
  releasable_ -= finished.size();
}

mark_ptr captured_mark() {
  struct in_a_graph final : mark {
    in_a_graph() : mark{{.capture = 1}} {}
    bool query() noexcept override { return false; }
    void synchronize() override {}
  };
  return std::make_shared<in_a_graph>();
}

timeline* timeline_of([[maybe_unused]] stream_ref stream) {
#if GAPLESS_WITH_CUDA
  if (gpu_in_use()) return &per_gpu<cuda_timeline>::of(gpu_of(stream));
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
