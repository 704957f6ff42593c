#include "store/store_state.hpp"

#include <algorithm>
#include <utility>

#include "codec/registry.hpp"
#include "core/driver.hpp"
#include "core/fail.hpp"
#include "core/tracing.hpp"

namespace gapless::detail {
namespace {

constexpr u64 decoding_batch_slabs = 16;

void check_storable(options const& opts, dtype type) {
  check_options(opts, type);
  if (entry_of(opts).can.takes_reference)
    fail(errc::invalid_argument, "a store does not take ", name_of(opts.codec),
         ", which needs a reference");
  if (!entry_of(opts).can.states_scratch) {
    fail(errc::invalid_argument, "a store does not take ", name_of(opts.codec),
         ", whose scratch it could not keep within its budget; use ",
         name_of(default_codec(false)));
  }
}

std::string text_of(store_key const& key) {
  auto const* const name = std::get_if<std::string>(&key);
  return name != nullptr ? "'" + *name + "'" : std::to_string(std::get<i64>(key));
}

}  // namespace

struct store_state::entry {
  stored_array array;
  std::vector<slab_ptr> slabs;
  history past;
  bool is_being_taken = false;
};

/// Holds the engine's lock for a call that releases it part of the way through, and counts that
/// call as in progress.
struct store_state::call_scope {
  explicit call_scope(placement_engine& owner) : engine{owner}, lock{owner.lock()} {
    engine.count_caller(1);
  }
  call_scope(call_scope const&) = delete;
  call_scope& operator=(call_scope const&) = delete;
  ~call_scope() {
    if (!lock) lock.lock();
    engine.count_caller(-1);
  }

  placement_engine& engine;
  held_lock lock;
};

/// Stops the worker from moving frames that this call is about to copy over PCIe itself. For a
/// take, it also stops other calls from removing the array.
struct store_state::read_scope {
  read_scope(call_scope& running_call, entry& read, bool removes)
      : call{running_call}, stored{read}, takes{removes} {
    for (slab_ptr const& slab : stored.slabs) call.engine.count_reader(slab, 1);
    if (takes) stored.is_being_taken = true;
  }
  read_scope(read_scope const&) = delete;
  read_scope& operator=(read_scope const&) = delete;
  ~read_scope() {
    if (!call.lock) call.lock.lock();
    for (slab_ptr const& slab : stored.slabs) call.engine.count_reader(slab, -1);
    if (takes) stored.is_being_taken = false;
  }

  call_scope& call;
  entry& stored;
  bool takes;
};

store_state::store_state(device device, store_options const& opts)
    : backend_{backend::of(device)},
      opts_{opts},
      engine_{backend_, opts},
      runner_{backend_, engine_} {
  if (opts.codec) {  // each array's own dtype is checked when it is put
    bool const has_bound = entry_of(*opts.codec).options.takes_bound;
    check_storable(*opts.codec, has_bound ? dtype::float64 : dtype::bfloat16);
  }
  plan_.follow(opts.plan, 0);
}

store_state::~store_state() {
  held_lock const lock = engine_.lock_regardless();
  for (auto const& [_, stored] : entries_) drop(*stored);
}

void store_state::put(store_key const& key, array_view const& view, store_codec const& codec_opts,
                      stream_ref stream) {
  descriptor const desc = gapless::describe(view, codec_opts.value_or(options{}));
  check_storable(desc.options, desc.dtype);
  u64 const slab_bytes = engine_.space().slab_bytes;
  auto const stored = std::make_shared<entry>();
  stored->array = {desc, !codec_opts, slabs_within(desc, slab_bytes).extents};
  slab_codec coder = coder_for("put", stored->array, check_array(view, "the array"), stream);
  traced const trace_scope{"put",
                           codec_opts ? name_of(codec_opts->codec).data() : "raw",
                           array_bytes(desc),
                           1,
                           stream,
                           coder.fallback()};

  call_scope call{engine_};
  stored->past.put_at = ++now_;
  engine_.set_reading(false);
  try {
    if (coder.needs_range()) runner_.find_range(call.lock, coder, stream);
    while (stored->slabs.size() < stored->array.slabs()) {
      runner_.encode_next(call.lock, coder, stored->array, stored->slabs,
                          plan_.priority_of(key, stored->past), stream);
    }
    insert(key, stored);
  } catch (...) {
    drop(*stored);
    throw;
  }
}

void store_state::read(store_key const& key, mutable_array_view const& out, stream_ref stream,
                       bool removes) {
  call_scope call{engine_};
  if (removes) wait_for_takers(call.lock, key);
  std::shared_ptr<entry> const stored = find(key);
  descriptor const& desc = stored->array.desc;
  if (out.dtype != desc.dtype || out.shape != desc.shape) {
    fail(errc::invalid_argument, "out is ", to_string(out.dtype, out.shape), " but key ",
         text_of(key), " holds ", to_string(desc.dtype, desc.shape));
  }
  char const* const operation = removes ? "take" : "read";
  slab_codec const coder = coder_for(operation, stored->array, check_output(out, "out"), stream);
  std::vector<frame_snapshot> frames = snapshot(*stored);
  bool const is_hit = std::ranges::all_of(
      frames, [&](frame_snapshot const& frame) { return runner_.is_resident(*frame.storage); });
  traced const trace_scope{operation, is_hit ? "hit" : "miss", array_bytes(desc), 1,
                           stream,    coder.fallback()};
  engine_.set_reading(true);
  try {
    read_scope const reading{call, *stored, removes};
    for (u64 index = 0; index < frames.size();) {
      auto const next =
          std::span{frames}.subspan(index, coder.batch_from(index, decoding_batch_slabs));
      // A move that had begun before this call may have ended by now.
      for (u64 i = 0; i < next.size(); ++i) {
        if (stored_slab const& slab = *stored->slabs[index + i]; !slab.is_dropped)
          next[i] = frame_snapshot::of(slab);
      }
      index += runner_.decode_next(call.lock, coder, index, next, stream);
    }
  } catch (error const& problem) {
    fail(problem.code(), "cannot read key ", text_of(key), ": ", problem.what());
  }

  ++(is_hit ? hits_ : misses_);
  plan_.note_read(key);
  auto const current = entries_.find(key);
  if (current == entries_.end() || current->second != stored) return;
  stored->past.read_at = ++now_;
  removes ? remove(current) : prioritise(key, *stored);
}

void store_state::erase(store_key const& key) {
  held_lock lock = engine_.lock();
  wait_for_takers(lock, key);
  std::ignore = find(key);
  remove(entries_.find(key));
}

void store_state::clear() {
  held_lock const lock = engine_.lock();
  while (!entries_.empty()) remove(entries_.begin());
  plan_.restart(++now_);
}

void store_state::prefetch(store_key const& key) {
  held_lock const lock = engine_.lock();
  entry& stored = *find(key);
  stored.past.prefetched_at = ++now_;
  prioritise(key, stored);
}

void store_state::plan(read_order order) {
  held_lock const lock = engine_.lock();
  plan_.follow(order, ++now_);
  apply_plan();
}

void store_state::plan(std::span<store_key const> reads) {
  held_lock const lock = engine_.lock();
  plan_.follow(reads, ++now_);
  apply_plan();
}

bool store_state::contains(store_key const& key) {
  held_lock const lock = engine_.lock();
  return entries_.contains(key);
}

descriptor store_state::describe(store_key const& key) {
  held_lock const lock = engine_.lock();
  return find(key)->array.desc;
}

std::vector<store_key> store_state::keys() {
  held_lock const lock = engine_.lock();
  return keys_in_order();
}

store_stats store_state::stats() {
  held_lock const lock = engine_.lock();
  store_stats now = engine_.stats();
  now.arrays = entries_.size();
  now.hits = hits_;
  now.misses = misses_;
  return now;
}

void store_state::flush() {
  held_lock lock = engine_.lock();
  engine_.settle(lock);
  engine_.raise_disk_error();
}

void store_state::persist(std::filesystem::path const& folder, if_present existing) {
  call_scope call{engine_};
  std::vector<archived_array> arrays;
  std::vector<std::vector<frame_snapshot>> frames;
  for (store_key const& key : keys_in_order()) {
    arrays.push_back({key, find(key)->array, {}});
    frames.push_back(snapshot(*find(key)));
  }
  call.lock.unlock();
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    for (frame_snapshot const& frame : frames[i]) {
      if (frame.written != nullptr) frame.written->wait();
      arrays[i].frames.push_back(
          {frame.storage, frame.bytes != 0 ? frame.bytes : std::atomic_ref{*frame.length}.load()});
    }
  }
  write_archive(folder, arrays, mover{backend_}, existing);
}

void store_state::adopt(std::span<archived_array const> arrays) {
  held_lock const lock = engine_.lock();
  require_readable(arrays);
  for (auto const& [key, array, frames] : arrays) {
    auto const stored = std::make_shared<entry>(entry{array, {}, {.put_at = ++now_}});
    for (auto const& [storage, bytes] : frames) {
      u64 const plain_bytes = array_bytes(array.slab_descriptor(stored->slabs.size()));
      engine_.add(stored->slabs.emplace_back(
          std::make_shared<stored_slab>(stored_slab{.storage = storage,
                                                    .tier = tier_id::disk,
                                                    .bytes = bytes,
                                                    .array_bytes = plain_bytes,
                                                    .archived = storage})));
    }
    insert(key, stored);
  }
  engine_.set_reading(true);
}

void store_state::wait_for_takers(held_lock& lock, store_key const& key) {
  engine_.wait_for_caller(lock, [&] {
    auto const found = entries_.find(key);
    return found == entries_.end() || !found->second->is_being_taken;
  });
}

void store_state::require_readable(std::span<archived_array const> arrays) const {
  store_key const* unreadable = nullptr;
  u64 most_bytes = 0;
  for (auto const& [key, array, frames] : arrays) {
    check_storable(array.desc.options, array.desc.dtype);
    for (u64 index = 0; index < frames.size(); ++index) {
      descriptor const slab = array.slab_descriptor(index);
      u64 const frame_room = round_up(frames[index].bytes, room_alignment);
      if (frame_room + decoding_room(slab, false) > engine_.space().inbound_bytes)
        unreadable = &key;
      most_bytes = max(most_bytes, frame_room + decoding_room(slab, !array.is_raw));
    }
  }
  if (unreadable == nullptr) return;
  fail(errc::over_budget, "key ", text_of(*unreadable), " was stored in slabs that need a ",
       backend_.device().is_cuda() ? "GPU" : "host", " budget of ", budget_for_inbound(most_bytes),
       " bytes to read");
}

slab_codec store_state::coder_for(char const* operation, stored_array const& array,
                                  checked_array const& values, stream_ref stream) {
  if (stream_tracker* const tracker = backend_.tracker();
      tracker != nullptr && tracker->is_capturing(stream)) {
    fail(errc::invalid_argument, "a graph cannot capture a store's ", operation);
  }
  if (entry_of(array.desc).can.takes_strides)
    require_aligned(values, array.desc.dtype, "the array");
  bool const is_checked = backend_.device().is_cuda() && !values.reach.empty();
  memory_kind const kind = is_checked ? kind_of_memory(values.data) : memory_kind::unknown;
  if (opts_.refuses_host_arrays && (kind == memory_kind::pageable || kind == memory_kind::pinned)) {
    fail(errc::invalid_argument,
         "the array is in host memory, which this store refuses; pass its device address");
  }
  bool const is_pageable = kind == memory_kind::pageable;
  if (!is_pageable && !values.reach.empty())
    backend_.require_reachable(values.data, "the array", stream);
  slab_codec coder{backend_, array, values, is_pageable, stream};
  allow_fallback(operation, coder.fallback());
  return coder;
}

std::vector<frame_snapshot> store_state::snapshot(entry const& stored) {
  std::vector<frame_snapshot> frames;
  frames.reserve(stored.slabs.size());
  for (slab_ptr const& slab : stored.slabs) frames.push_back(frame_snapshot::of(*slab));
  return frames;
}

std::shared_ptr<store_state::entry> const& store_state::find(store_key const& key) const {
  auto const found = entries_.find(key);
  if (found == entries_.end()) fail(errc::missing_key, "the store has no key ", text_of(key));
  return found->second;
}

std::vector<store_key> store_state::keys_in_order() const {
  std::vector<store_key> keys;
  keys.reserve(entries_.size());
  for (auto const& [key, _] : entries_) keys.push_back(key);
  std::ranges::sort(keys, {}, [&](store_key const& key) { return find(key)->past.put_at; });
  return keys;
}

void store_state::prioritise(store_key const& key, entry const& stored) {
  for (slab_ptr const& slab : stored.slabs)
    engine_.prioritise(slab, plan_.priority_of(key, stored.past), plan_.wants(key, stored.past));
}

void store_state::apply_plan() {
  for (auto const& [key, stored] : entries_) prioritise(key, *stored);
  engine_.set_reading(true);
}

void store_state::insert(store_key const& key, std::shared_ptr<entry> const& stored) {
  std::shared_ptr<entry> const old = std::exchange(entries_[key], stored);
  if (old != nullptr) drop(*old);
  prioritise(key, *stored);
}

void store_state::drop(entry const& stored) noexcept {
  for (slab_ptr const& slab : stored.slabs) engine_.drop(slab);
}

void store_state::remove(std::map<store_key, std::shared_ptr<entry>>::iterator found) {
  drop(*found->second);
  entries_.erase(found);
}

}  // namespace gapless::detail
