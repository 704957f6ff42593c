// Which tier each frame of a store is in, and the worker that moves them.
//
// The host cannot know a frame's length when it enqueues the encoder, so a frame starts in an
// allocation of its largest possible size, in the outbound area of the working space. The worker
// sees the length appear, and moves the frame to the fastest tier that has room, evicting frames
// that are needed later to make some. If no tier has room, the frame stays where it is, and can
// still be read.
//
// Invariants
//   - A frame is in one allocation. That changes only once the next allocation holds a complete
//     copy or, for a move within the GPU, once there is an event that readers can wait for.
//   - Work on a stream keeps a reference to the allocation that it uses, which the worker drops
//     once the stream has passed that work. So memory is never reused early, and nothing here waits
//     for a caller's stream.
//   - The worker runs only the store's own destructors, so it never needs a caller's lock, such as
//     Python's GIL. That is why the engine has its own `release_queue`, and does not use the stream
//     tracker's.
//   - Running out of memory loses nothing. The bookkeeping of a slab that has been added needs no
//     more memory, and a move that fails leaves the frame where it was.
#pragma once

#include <condition_variable>
#include <set>
#include <thread>

#include "core/system.hpp"
#include "gapless/error.hpp"
#include "memory/release_queue.hpp"
#include "store/mover.hpp"
#include "store/schedule.hpp"
#include "store/tiers.hpp"
#include "store/working_space.hpp"

namespace gapless::detail {

/// The tiers, from the fastest to the slowest, and then the outbound area of the working space.
enum class tier_id : u8 { gpu, host, disk, outbound };

struct stored_slab;
using slab_ptr = std::shared_ptr<stored_slab>;

struct by_priority {
  bool operator()(slab_ptr const& a, slab_ptr const& b) const;
};
using slab_set = std::set<slab_ptr, by_priority>;

/// The frame of one slab, and where it is now.
struct stored_slab {
  allocation_ptr storage;
  tier_id tier = tier_id::outbound;
  u64 bytes = 0;  ///< The frame's length, or 0 until the worker has seen it.
  u64 array_bytes = 0;

  /// The event that follows the encoder, or a move within the GPU, if that may still be writing the
  /// frame.
  event_ptr written{};

  /// Where the encoder leaves the length.
  std::shared_ptr<u64> length{};

  /// The frame's copy in a persisted store, if it has one. Evicting it to disk then writes nothing.
  allocation_ptr archived{};

  /// The engine's count of changes when the frame was last evicted. It is not prefetched again
  /// until that count has moved on, so the worker cannot thrash.
  u64 evicted_at = 0;

  /// The number of calls that are reading the frame. They fetch it themselves, so the worker leaves
  /// it where it is.
  int readers = 0;

  detail::priority priority{};
  bool is_wanted = false;
  bool is_damaged = false;
  bool is_dropped = false;

  /// The slab's node for a `slab_set`, kept here while the slab is in no set, so that inserting it
  /// never allocates.
  slab_set::node_type node{};
};

/// Unless a member says otherwise, it must be called with `lock()` held. A member that is passed
/// the lock may release it while it waits. The constructor and the destructor need no lock.
class placement_engine {
 public:
  using held_lock = std::unique_lock<std::mutex>;

  placement_engine(backend& backend, store_options const& opts);
  placement_engine(placement_engine const&) = delete;
  placement_engine& operator=(placement_engine const&) = delete;

  /// Every slab must have been dropped. This waits for the work that still uses their allocations.
  ~placement_engine();

  /// False in a forked child, which has no worker and must not destroy it. It needs no lock.
  [[nodiscard]] bool is_ours() const noexcept { return owner_.is_this(); }

  /// Throws in a forked child, or if the worker has seen CUDA fail.
  [[nodiscard]] held_lock lock();
  [[nodiscard]] held_lock lock_regardless() { return held_lock{mutex_}; }

  [[nodiscard]] working_space const& space() const { return space_; }

  /// These allocate working space for encoding and for decoding, and wait until there is some.
  /// `allocate_outbound` throws if the store is full, so that there never will be.
  [[nodiscard]] allocation_ptr allocate_outbound(held_lock& lock, u64 bytes);
  [[nodiscard]] allocation_ptr allocate_inbound(held_lock& lock, u64 bytes);

  /// These allocate the extra working space that a batch of slabs needs. They return null rather
  /// than wait for a stream or take so much that other calls have too little, and the caller then
  /// codes one slab. `held` is the batch's first room.
  [[nodiscard]] allocation_ptr outbound_for_batch(held_lock& lock, allocation const& held,
                                                  u64 bytes);
  [[nodiscard]] allocation_ptr inbound_for_batch(u64 bytes);

  void add(slab_ptr const& slab);
  void drop(slab_ptr const& slab) noexcept;
  void prioritise(slab_ptr const& slab, priority new_priority, bool is_wanted) noexcept;
  void count_reader(slab_ptr const& slab, int change) noexcept;

  /// Keeps a copy of `resource` until `event` has completed. If there is no memory for that, it
  /// waits for the event instead.
  template <class Resource>
  void keep_alive_until(event_ptr const& event, Resource const& resource) {
    note_change();
    if (event == nullptr) return;
    try {
      deferred_releases_.push(event, std::make_shared<Resource>(resource));
    } catch (std::bad_alloc const&) {
      event->wait();
    }
  }

  /// Waits until is_done(), which becomes true when another call ends.
  template <class Test>
  void wait_for_caller(held_lock& lock, Test const& is_done) {
    progressed_.wait(lock, is_done);
  }

  /// The plan prefetches frames only while the store is being read, because each put would evict
  /// them again.
  void set_reading(bool is_reading);

  /// A call that holds allocations while it does not hold the lock counts itself here, so that no
  /// other call concludes that the store is full.
  void count_caller(int change) noexcept;

  void count_stall(double seconds);

  /// Waits until no work is in flight and the worker has no move left to make.
  void settle(held_lock& lock);
  void raise_disk_error();
  [[nodiscard]] store_stats stats() const;

 private:
  struct planned_move {
    slab_ptr slab;
    tier_id to;
    allocation_ptr room;  ///< Null if allocating may be slow, and so must wait for the unlock.
  };

  [[nodiscard]] tier& tier_at(tier_id id) const;
  [[nodiscard]] slab_set& slabs_in(tier_id id) { return slabs_[static_cast<u8>(id)]; }
  [[nodiscard]] u64& bytes_in(tier_id id) { return tier_bytes_[static_cast<u8>(id)]; }
  void track(slab_ptr const& slab) noexcept;
  void untrack(slab_ptr const& slab) noexcept;
  void note_change() noexcept;
  [[nodiscard]] bool is_settled() const { return settled_at_ == changes_; }
  [[nodiscard]] allocation_ptr wait_for_room(held_lock& lock, fixed_area& area, u64 bytes);

  // The worker.
  void work() noexcept;
  [[nodiscard]] bool collect_completed() noexcept;
  [[nodiscard]] bool try_a_move(held_lock& lock) noexcept;
  [[nodiscard]] std::optional<planned_move> next_move();
  [[nodiscard]] std::optional<planned_move> plan_move_into(tier_id to, slab_ptr const& slab);
  [[nodiscard]] std::optional<planned_move> plan_first_fit(tier_id first, slab_ptr const& slab);
  void execute(held_lock& lock, planned_move move);

  owning_process owner_;
  backend& backend_;
  working_space space_;
  std::shared_ptr<CUstream_st> memory_stream_;
  buffer memory_;
  std::unique_ptr<fixed_area> outbound_;
  std::unique_ptr<fixed_area> inbound_;
  std::unique_ptr<tier> tiers_[3];
  mover mover_;

  std::mutex mutex_;
  std::condition_variable work_to_do_;
  std::condition_variable progressed_;
  slab_set slabs_[4];
  u64 tier_bytes_[4] = {};
  u64 known_array_bytes_ = 0;
  u64 refused_bytes_ = 0;  // a size that the host tier tried and failed to grow for
  release_queue deferred_releases_;
  store_stats stats_;
  u64 changes_ = 0;
  u64 settled_at_ = 0;
  int callers_ = 0;
  int stalled_ = 0;
  int failed_moves_ = 0;  // consecutive failures for lack of memory
  bool is_reading_ = false;
  bool is_disk_failing_ = false;
  bool is_disk_error_new_ = false;
  bool is_closing_ = false;
  std::exception_ptr failure_;  // a CUDA error, after which nothing can run
  std::exception_ptr encoder_failure_ = std::make_exception_ptr(
      error{errc::cuda, "CUDA failed while the store was encoding an array"});
  std::thread worker_;
};

}  // namespace gapless::detail
