#include "api/frame_state.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/driver.hpp"
#include "core/fail.hpp"
#include "memory/buffer_access.hpp"

namespace gapless::detail {
namespace {

/// Never 0, which stands for a frame that the caller owns.
u32 next_owner() {
  static std::atomic<u64> made{0};
  return static_cast<u32>(made++ % 0xFFFFFFFF) + 1;
}

}  // namespace

frame_state::frame_state(descriptor const& what, buffer storage)
    : what_{what},
      storage_{std::move(storage)},
      where_{backend::of(storage_.device())},
      owner_{next_owner()},
      length_word_{where_.share(u64{0})} {}

frame_state::~frame_state() {
  timeline* const progress = where_.progress();
  if (progress == nullptr) return;
  try {
    hand_over(*progress);
  } catch (std::exception const&) {
    return;  // CUDA has failed, is shutting down or is a parent's, so no work is left to protect.
  }
  progress->release_finished();
}

void frame_state::hand_over(timeline& progress) {
  stream_ref const home = buffer_access::home(storage_);
  std::vector<mark_ptr> elsewhere;
  for (mark_ptr const& end : obstacles_to(access::write)) {
    if (end->in_graph() || end->passed()) continue;  // a graph holds what it uses
    progress.hold_until(end, length_word_);
    if (!end->precedes_work_on(home)) elsewhere.push_back(end);
  }
  if (elsewhere.empty()) return;

  std::shared_ptr<void> const memory = progress.late_reference(std::exchange(storage_, {}));
  for (mark_ptr const& end : elsewhere) progress.hold_until(end, memory);
  progress.hold(home, memory);
}

std::vector<mark_ptr> frame_state::obstacles_to(access how) {
  if (device const own = storage_.device(); own.is_cuda()) require_gpu(own.ordinal());  // a fork
  std::scoped_lock const lock{mutex_};
  std::vector<mark_ptr> marks = writes_;
  if (how == access::write) marks.insert(marks.end(), reads_.begin(), reads_.end());
  return marks;
}

void frame_state::before_use(std::span<compressed_array const> frames, access how,
                             stream_ref stream) {
  timeline* const progress = of(frames.front()).where_.progress();
  if (progress == nullptr) return;
  mark_ptr previous;  // the frames of one batch share theirs
  for (compressed_array const& frame : frames) {
    for (mark_ptr& earlier : of(frame).obstacles_to(how)) {
      if (earlier != previous) progress->order_after(earlier, stream);
      previous = std::move(earlier);
    }
  }
}

void frame_state::after_use(std::span<compressed_array const> frames, access how,
                            stream_ref stream) {
  timeline* const progress = of(frames.front()).where_.progress();
  if (progress == nullptr) return;
  if (progress->is_capturing(stream)) {
    auto const used = std::make_shared<std::vector<std::shared_ptr<void>>>();
    for (compressed_array const& frame : frames) {
      used->push_back(progress->late_reference(of(frame).storage_));
      used->push_back(of(frame).length_word_);
    }
    progress->hold(stream, used);
    if (how == access::read) return;  // a mark would be one more node for each replay
  }
  mark_ptr const end = progress->record(stream);
  for (compressed_array const& frame : frames) of(frame).note(how, end, stream);
}

void frame_state::note(access how, mark_ptr const& end, stream_ref stream) {
  std::scoped_lock const lock{mutex_};
  if (how == access::read) {
    constexpr std::size_t many_streams = 8;
    bool const prune = reads_.size() >= many_streams;
    std::erase_if(reads_, [&](mark_ptr const& read) {
      return read->precedes_work_on(stream) || (prune && read->passed());
    });
    reads_.push_back(end);
    return;
  }
  if (!end->in_graph()) {  // this write follows all earlier work, so it stands for it
    reads_.clear();
    std::erase_if(writes_, [](mark_ptr const& write) { return !write->in_graph(); });
  }
  writes_.push_back(end);
}

void frame_state::set_length(u64 bytes) {
  wait_for_writes();
  std::atomic_ref{* length_word_} = bytes;
}

void frame_state::trust_own_write(stream_ref stream) {
  if (is_trusted) return;
  timeline* const progress = where_.progress();
  is_trusted =
      std::atomic_ref{*length_word_} == 0 || progress == nullptr || !progress->is_capturing(stream);
}

bool frame_state::ready() {
  return std::ranges::all_of(obstacles_to(access::read),
                             [](mark_ptr const& write) { return write->passed(); });
}

void frame_state::wait_for_writes() {
  for (mark_ptr const& write : obstacles_to(access::read)) write->wait();
}

u64 frame_state::wait_for_size() {
  wait_for_writes();
  if (timeline* const progress = where_.progress()) progress->release_finished();

  u64 const length = std::atomic_ref{*length_word_};
  if (length == 0) {
    fail(errc::invalid_argument, "no frame has been written here yet; ",
         "if a graph captured the call that writes it, launch the graph first");
  }
  return length;
}

void frame_state::wait() {
  for (mark_ptr const& end : obstacles_to(access::write)) end->wait();
  if (timeline* const progress = where_.progress()) progress->release_finished();
  where_.raise_faults_of(owner_);
}

}  // namespace gapless::detail
