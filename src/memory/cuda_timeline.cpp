#include "memory/cuda_timeline.hpp"

#include <tuple>
#include <utility>

#include "core/tracing.hpp"
#include "memory/buffer_access.hpp"

namespace gapless::detail {

class cuda_timeline::event_mark final : public mark {
 public:
  event_mark(cuda_timeline& owner, stream_ref stream, bool in_graph)
      : owner_{owner}, stream_{canonical(stream)}, in_graph_{in_graph} {
    std::scoped_lock const lock{owner.events_mutex_};
    if (owner.spare_events_.empty()) {
      check_cuda(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "making an event");
    } else {
      event_ = owner.spare_events_.back();
      owner.spare_events_.pop_back();
    }
  }

  ~event_mark() override {
    std::scoped_lock const lock{owner_.events_mutex_};
    owner_.spare_events_.push_back(event_);
  }

  [[nodiscard]] cudaEvent_t event() const { return event_; }
  [[nodiscard]] std::pair<cudaStream_t, std::thread::id> queue() const {
    return {stream_.get(), stream_.get() == cudaStreamPerThread ? thread_ : std::thread::id{}};
  }
  [[nodiscard]] bool in_graph() const noexcept override { return in_graph_; }

  [[nodiscard]] bool precedes_work_on(stream_ref stream) const noexcept override {
    return seen_passed_ || (!in_graph_ && same_stream(stream, stream_));
  }

  [[nodiscard]] bool passed() noexcept override {
    if (seen_passed_) return true;
    relaxed_capture_scope const relaxed;
    if (cudaEventQuery(event_) == cudaErrorNotReady) return false;
    seen_passed_ = !in_graph_;
    return true;
  }

  void wait() override {
    if (seen_passed_) return;
    relaxed_capture_scope const relaxed;
    traced_wait const wait{"work on the GPU"};
    check_cuda(cudaEventSynchronize(event_), "waiting for the GPU");
    seen_passed_ = !in_graph_;
  }

 private:
  cuda_timeline& owner_;
  cudaEvent_t event_ = nullptr;
  stream_ref stream_;
  std::thread::id thread_ = std::this_thread::get_id();
  bool in_graph_;
  std::atomic<bool> seen_passed_{false};
};

cuda_timeline::cuda_timeline(int ordinal) : ordinal_{ordinal} {
  check_cuda(cudaStreamCreateWithFlags(&idle_, cudaStreamNonBlocking), "making a stream");
}

bool cuda_timeline::is_capturing(stream_ref stream) const noexcept {
  return detail::is_capturing(stream);
}

mark_ptr cuda_timeline::record(stream_ref stream) {
  device_scope const on_device{ordinal_};
  bool const in_graph = is_capturing(stream);
  auto made = std::make_shared<event_mark>(*this, stream, in_graph);

  // An external event becomes a node of the graph, so the host can wait for a replay.
  check_cuda(cudaEventRecordWithFlags(made->event(), stream.get(),
                                      in_graph ? cudaEventRecordExternal : cudaEventRecordDefault),
             "recording an event");
  if (in_graph) hold_for_graph(stream, made);
  return made;
}

void cuda_timeline::order_after(mark_ptr const& earlier, stream_ref stream) {
  bool const in_graph = is_capturing(stream);

  // Within and between graphs, order is the caller's to give.
  if (in_graph ? earlier->in_graph() || earlier->passed() : earlier->precedes_work_on(stream)) {
    return;
  }
  device_scope const on_device{ordinal_};
  check_cuda(cudaStreamWaitEvent(stream.get(), static_cast<event_mark&>(*earlier).event(),
                                 in_graph ? cudaEventWaitExternal : cudaEventWaitDefault),
             "ordering a stream after a frame");
  if (in_graph) hold_for_graph(stream, earlier);
}

void cuda_timeline::hold_until(mark_ptr const& end, std::shared_ptr<void> thing) {
  std::scoped_lock const lock{held_mutex_};
  held_[static_cast<event_mark&>(*end).queue()].push_back({end, std::move(thing)});
  ++releasable_;
}

void cuda_timeline::hold(stream_ref stream, std::shared_ptr<void> thing) {
  if (is_capturing(stream)) {
    hold_for_graph(stream, std::move(thing));
  } else {
    hold_until(record(stream), std::move(thing));
  }
}

void cuda_timeline::hold_for_graph(stream_ref stream, std::shared_ptr<void> thing) {
  struct parcel {
    cuda_timeline* owner;
    std::shared_ptr<void> thing;
  };

  // CUDA calls this on a thread that may make no CUDA call, so it only passes the thing on.
  auto const orphan = [](void* address) {
    std::unique_ptr<parcel> const left{static_cast<parcel*>(address)};
    std::scoped_lock const lock{left->owner->orphans_mutex_};
    left->owner->orphans_.push_back(std::move(left->thing));
    ++left->owner->releasable_;
  };

  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  check_cuda(cudaStreamGetCaptureInfo(stream.get(), &status, nullptr, &graph), "finding a graph");
  auto kept = std::make_unique<parcel>(parcel{this, std::move(thing)});
  cudaUserObject_t object = nullptr;
  check_cuda(cudaUserObjectCreate(&object, kept.get(), orphan, 1, cudaUserObjectNoDestructorSync),
             "tying memory to a graph");
  std::ignore = kept.release();
  cudaError_t const retained = cudaGraphRetainUserObject(graph, object);
  cudaUserObjectRelease(object);
  check_cuda(retained, "tying memory to a graph");
}

std::shared_ptr<void> cuda_timeline::late_reference(buffer memory) {
  return {nullptr, [this, kept = std::move(memory)](void*) mutable {
            buffer_access::release_late(kept, idle_);
          }};
}

void cuda_timeline::release_finished() noexcept {
  if (releasable_ == 0) return;
  releasing_scope const releasing;
  std::vector<std::shared_ptr<void>> finished;  // destroyed after the locks
  {
    std::scoped_lock const lock{orphans_mutex_};
    finished.swap(orphans_);
  }
  std::scoped_lock const lock{held_mutex_};
  for (auto queue = held_.begin(); queue != held_.end();) {
    auto& things = queue->second;
    for (; !things.empty() && things.front().end->passed(); things.pop_front()) {
      finished.push_back(std::move(things.front().thing));
    }
    queue = things.empty() ? held_.erase(queue) : std::next(queue);
  }
  releasable_ -= finished.size();
}

}  // namespace gapless::detail
