// The timeline of one GPU, on CUDA events and graph user objects.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "core/cuda.hpp"
#include "memory/timeline.hpp"

namespace gapless::detail {

/// Never destroyed: marks and graphs may outlive everything else.
class cuda_timeline final : public timeline {
 public:
  explicit cuda_timeline(int ordinal);

  /// A stream on which no work ever waits, for allocations that belong to no caller's stream.
  [[nodiscard]] stream_ref idle_stream() const { return idle_; }

  [[nodiscard]] bool is_capturing(stream_ref stream) const noexcept override;
  [[nodiscard]] mark_ptr record(stream_ref stream) override;
  void order_after(mark_ptr const& earlier, stream_ref stream) override;
  void hold_until(mark_ptr const& end, std::shared_ptr<void> thing) override;
  void hold(stream_ref stream, std::shared_ptr<void> thing) override;
  [[nodiscard]] std::shared_ptr<void> late_reference(buffer memory) override;
  void release_finished() noexcept override;

 private:
  class event_mark;

  struct held {
    mark_ptr end;
    std::shared_ptr<void> thing;
  };

  void hold_for_graph(stream_ref stream, std::shared_ptr<void> thing);

  int ordinal_;
  cudaStream_t idle_ = nullptr;

  std::mutex events_mutex_;
  std::vector<cudaEvent_t> spare_events_;

  std::mutex held_mutex_;
  // By stream, so that a blocked one delays no other. The per-thread stream is one for each thread.
  std::map<std::pair<cudaStream_t, std::thread::id>, std::deque<held>> held_;

  std::mutex orphans_mutex_;  // taken on a driver thread, so never held over a CUDA call
  std::vector<std::shared_ptr<void>> orphans_;  // of graphs that have gone

  std::atomic<std::size_t> releasable_{0};  // the size of both, to skip the locks
};

}  // namespace gapless::detail
