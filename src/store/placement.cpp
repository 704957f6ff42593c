#include "store/placement.hpp"

#include <utility>

#include "core/fail.hpp"
#include "core/tracing.hpp"
#include "core/try_finally.hpp"
#include "store/spill_folder.hpp"

namespace gapless::detail {
namespace {

/// The rooms of a batch come free one just after the other, as the worker moves their frames.
constexpr std::chrono::microseconds second_room_patience{500};

u64 device_budget(backend const& backend, store_options const& opts) {
  bool const is_gpu = backend.device().is_cuda();
  u64 const budget = is_gpu ? opts.gpu_bytes : opts.host_bytes;
  if (budget < least_store_bytes) {
    fail(errc::invalid_argument, "a store on ", to_string(backend.device()), " needs a ",
         is_gpu ? "GPU" : "host", " budget of at least 1 MiB to work in, not ", budget, " bytes");
  }
  return budget;
}

}  // namespace

bool by_priority::operator()(slab_ptr const& a, slab_ptr const& b) const {
  return std::tie(a->priority, a) < std::tie(b->priority, b);
}

placement_engine::placement_engine(backend& backend, store_options const& opts)
    : backend_{backend},
      space_{working_space_for(device_budget(backend, opts))},
      memory_stream_{backend.make_stream()},
      mover_{backend} {
  bool const is_gpu = backend.device().is_cuda();
  u64 const working = space_.outbound_bytes + space_.inbound_bytes;
  memory_ = backend.allocate(backend.default_allocator(), is_gpu ? opts.gpu_bytes : working,
                             memory_stream_.get());
  if (is_gpu) backend.tracker()->record(memory_stream_.get())->wait();
  outbound_ = std::make_unique<fixed_area>(memory_.bytes().first(space_.outbound_bytes), is_gpu);
  inbound_ = std::make_unique<fixed_area>(
      memory_.bytes().subspan(space_.outbound_bytes, space_.inbound_bytes), is_gpu);
  tiers_[0] = std::make_unique<fixed_area>(memory_.bytes().subspan(working), is_gpu);
  if (is_gpu) {
    tiers_[1] = std::make_unique<pinned_area>(opts.host_bytes, true);
  } else {
    tiers_[1] = std::make_unique<heap_area>(opts.host_bytes - working);
  }
  tiers_[2] = std::make_unique<spill_folder>(opts.disk_folder, opts.disk_bytes);
  worker_ = std::thread{[this] { work(); }};
}

placement_engine::~placement_engine() {
  {
    std::scoped_lock const lock{mutex_};
    is_closing_ = true;
    note_change();
  }
  worker_.join();

  // Return the budget to the driver now, rather than during some later call.
  stream_tracker* const tracker = backend_.tracker();
  if (tracker == nullptr) return;
  memory_ = {};
  try {
    tracker->synchronize(memory_stream_.get());
  } catch (std::exception const&) {
    return;  // CUDA has failed or is shutting down.
  }
  tracker->release_completed();
  backend_.trim();
}

placement_engine::held_lock placement_engine::lock() {
  if (!is_ours()) {
    fail(errc::invalid_argument, "the store belongs to the process that this one was forked from");
  }
  held_lock guard{mutex_};
  if (failure_) std::rethrow_exception(failure_);
  return guard;
}

tier& placement_engine::tier_at(tier_id id) const { return *tiers_[static_cast<u8>(id)]; }

void placement_engine::note_change() noexcept {
  ++changes_;
  work_to_do_.notify_one();
}

void placement_engine::track(slab_ptr const& slab) noexcept {
  if (!slab->is_damaged && (slab->readers == 0 || slab->tier == tier_id::outbound)) {
    slab->node.value() = slab;
    slabs_in(slab->tier).insert(std::move(slab->node));
  }
  bytes_in(slab->tier) += slab->bytes;
  if (slab->bytes != 0) known_array_bytes_ += slab->array_bytes;
}

void placement_engine::untrack(slab_ptr const& slab) noexcept {
  if (slab_set::node_type node = slabs_in(slab->tier).extract(slab)) {
    node.value() = nullptr;
    slab->node = std::move(node);
  }
  bytes_in(slab->tier) -= slab->bytes;
  if (slab->bytes != 0) known_array_bytes_ -= slab->array_bytes;
}

void placement_engine::add(slab_ptr const& slab) {
  slab_set spare{nullptr};
  slab->node = spare.extract(spare.begin());
  track(slab);
  note_change();
}

void placement_engine::drop(slab_ptr const& slab) noexcept {
  untrack(slab);
  slab->is_dropped = true;
  slab->storage = slab->archived = nullptr;
  refused_bytes_ = 0;
  note_change();
}

void placement_engine::prioritise(slab_ptr const& slab, priority new_priority,
                                  bool is_wanted) noexcept {
  untrack(slab);
  slab->priority = new_priority;
  slab->is_wanted = is_wanted;
  track(slab);
  note_change();
}

void placement_engine::count_reader(slab_ptr const& slab, int change) noexcept {
  if (slab->is_dropped) return;
  untrack(slab);
  slab->readers += change;
  track(slab);
  note_change();
}

void placement_engine::set_reading(bool is_reading) {
  is_reading_ = is_reading;
  note_change();
}

void placement_engine::count_caller(int change) noexcept {
  callers_ += change;
  note_change();
  progressed_.notify_all();
}

void placement_engine::count_stall(double seconds) {
  ++stats_.stalls;
  stats_.stall_seconds += seconds;
}

allocation_ptr placement_engine::wait_for_room(held_lock& lock, fixed_area& area, u64 bytes) {
  if (bytes > area.budget()) {
    fail(errc::over_budget, "a slab of this array needs ", bytes,
         " bytes of working space, and the store's budget gives it ", area.budget(),
         &area == inbound_.get()
             ? "; a budget of " + std::to_string(budget_for_inbound(bytes)) + " bytes would do"
             : "");
  }
  allocation_ptr room = area.allocate(bytes);
  if (room != nullptr) return room;

  traced_wait const wait{"the store's working space"};
  auto const start = std::chrono::steady_clock::now();
  bool const may_be_full = &area == outbound_.get();
  if (may_be_full) {  // the disk and the host tier deserve another try before a put is refused
    is_disk_failing_ = false;
    refused_bytes_ = 0;
  }
  ++stalled_;
  count_caller(may_be_full ? -1 : 0);
  bool has_no_memory = false;
  progressed_.wait(lock, [&] {
    try {
      return failure_ || (room = area.allocate(bytes)) != nullptr || (may_be_full && is_settled());
    } catch (std::bad_alloc const&) {
      return has_no_memory = true;
    }
  });
  count_caller(may_be_full ? 1 : 0);
  --stalled_;
  count_stall(std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count());
  if (failure_) std::rethrow_exception(failure_);
  if (room == nullptr && (has_no_memory || failed_moves_ != 0))
    fail(errc::out_of_memory, "the host has no memory left for the store to make room with");
  return room;
}

allocation_ptr placement_engine::allocate_outbound(held_lock& lock, u64 bytes) {
  if (allocation_ptr room = wait_for_room(lock, *outbound_, bytes)) return room;
  store_stats const now = stats();
  fail(errc::over_budget, "the store is full: it holds ", now.gpu_bytes, " bytes on the GPU, ",
       now.host_bytes, " on the host and ", now.disk_bytes,
       " on disk; erase something or raise a budget",
       is_disk_failing_ ? ". The disk has failed: " + stats_.last_disk_error : "");
}

allocation_ptr placement_engine::allocate_inbound(held_lock& lock, u64 bytes) {
  return wait_for_room(lock, *inbound_, bytes);
}

allocation_ptr placement_engine::outbound_for_batch(held_lock& lock, allocation const& held,
                                                    u64 bytes) {
  if (held.bytes + bytes > outbound_->budget() / 2) return nullptr;
  allocation_ptr room;
  ++stalled_;
  try_finally(
      [&] {
        progressed_.wait_for(lock, second_room_patience,
                             [&] { return (room = outbound_->allocate(bytes)) != nullptr; });
      },
      [&] { --stalled_; });
  return room;
}

allocation_ptr placement_engine::inbound_for_batch(u64 bytes) {
  return inbound_->used() + bytes > inbound_->budget() / 16 ? nullptr : inbound_->allocate(bytes);
}

void placement_engine::settle(held_lock& lock) {
  traced_wait const wait{"the store to settle"};
  progressed_.wait(lock, [&] { return failure_ || is_settled(); });
  if (failure_) std::rethrow_exception(failure_);
}

void placement_engine::raise_disk_error() {
  if (!std::exchange(is_disk_error_new_, false)) return;
  fail(errc::io, "the store has kept in memory what it could not spill: ", stats_.last_disk_error);
}

store_stats placement_engine::stats() const {
  store_stats now = stats_;
  now.gpu_bytes = tier_bytes_[0];
  now.host_bytes = tier_bytes_[1];
  now.disk_bytes = tier_bytes_[2];
  for (slab_ptr const& slab : slabs_[static_cast<u8>(tier_id::outbound)]) {
    (slab->storage->is_on_gpu ? now.gpu_bytes : now.host_bytes) +=
        slab->storage->parts.front().size();
  }
  u64 const known = tier_bytes_[0] + tier_bytes_[1] + tier_bytes_[2] + tier_bytes_[3];
  if (known != 0) now.ratio = static_cast<double>(known_array_bytes_) / static_cast<double>(known);
  return now;
}

}  // namespace gapless::detail
