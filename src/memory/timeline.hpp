// Keeping track of a GPU's progress without waiting for it.
//
// Whatever enqueued work still needs is held here: until a mark is passed, or for as long as a
// captured graph lives. Nothing runs in the background; later calls let go of what has finished.
#pragma once

#include <memory>

#include "gapless/device.hpp"
#include "gapless/memory.hpp"

namespace gapless::detail {

/// A point in a stream. In a graph it is passed anew by each replay.
class mark {
 public:
  mark() = default;
  mark(mark const&) = delete;
  mark& operator=(mark const&) = delete;
  virtual ~mark() = default;

  [[nodiscard]] virtual bool in_graph() const noexcept = 0;

  /// Whether it certainly precedes whatever is enqueued on `stream` from now on.
  [[nodiscard]] virtual bool precedes_work_on(stream_ref stream) const noexcept = 0;

  /// After a CUDA failure nothing runs any more, so that counts as passed.
  [[nodiscard]] virtual bool passed() noexcept = 0;
  virtual void wait() = 0;
};

using mark_ptr = std::shared_ptr<mark>;

class timeline {
 public:
  virtual ~timeline() = default;

  [[nodiscard]] virtual bool is_capturing(stream_ref stream) const noexcept = 0;

  /// Marks the present end of `stream`.
  [[nodiscard]] virtual mark_ptr record(stream_ref stream) = 0;

  /// Makes later work on `stream` follow `earlier`.
  virtual void order_after(mark_ptr const& earlier, stream_ref stream) = 0;

  virtual void hold_until(mark_ptr const& end, std::shared_ptr<void> thing) = 0;

  /// Holds `thing` until `stream` passes this point, or for the life of the graph capturing it.
  virtual void hold(stream_ref stream, std::shared_ptr<void> thing) = 0;

  /// A reference to `memory` that is safe to let go of after its home stream has gone.
  [[nodiscard]] virtual std::shared_ptr<void> late_reference(buffer memory) = 0;

  /// Runs destructors, so the caller must hold no lock.
  virtual void release_finished() noexcept = 0;
};

/// While one lives, this thread is running destructors for `release_finished`, in a call that may
/// not wait.
class releasing_scope {
 public:
  releasing_scope() noexcept { ++depth; }
  releasing_scope(releasing_scope const&) = delete;
  releasing_scope& operator=(releasing_scope const&) = delete;
  ~releasing_scope() { --depth; }

  [[nodiscard]] static bool is_open() noexcept { return depth != 0; }

 private:
  static inline thread_local int depth = 0;
};

/// That of the stream's GPU, or null if there is none.
[[nodiscard]] timeline* timeline_of(stream_ref stream);

/// `release_finished` on every GPU that is in use.
void release_finished_everywhere() noexcept;

/// Stands for captured work that nobody may wait for, and adds no node to its graph.
[[nodiscard]] mark_ptr captured_mark();

}  // namespace gapless::detail
