#include "store/slab_runner.hpp"

#include <chrono>
#include <optional>
#include <utility>

#include "core/tracing.hpp"
#include "core/try_finally.hpp"

namespace gapless::detail {

template <class Used, class Work>
event_ptr slab_runner::enqueue(held_lock& lock, stream_ref stream, Used const& used,
                               Work const& work) {
  stream_tracker* const tracker = backend_.tracker();
  event_ptr event;
  auto const record_end = [&] {
    try_finally([&] { event = tracker == nullptr ? nullptr : tracker->record(stream); },
                [&] {
                  if (tracker != nullptr && event == nullptr) tracker->synchronize(stream);
                });
  };
  lock.unlock();
  try_finally([&] { try_finally(work, record_end); },
              [&] {
                lock.lock();
                engine_.keep_alive_until(event, used());
              });
  return event;
}

void slab_runner::find_range(held_lock& lock, slab_codec& coder, stream_ref stream) {
  allocation_ptr const room = engine_.allocate_inbound(lock, sizeof(value_range));
  auto* const range = reinterpret_cast<value_range*>(room->parts.front().data());
  enqueue(lock, stream, [&] { return coder.range(); }, [&] { coder.find_range({room, range}); });
}

void slab_runner::encode_next(held_lock& lock, slab_codec const& coder, stored_array const& array,
                              std::vector<slab_ptr>& slabs, priority urgency, stream_ref stream) {
  u64 const first = slabs.size();
  std::vector rooms{engine_.allocate_outbound(lock, coder.room_to_encode(first, 1))};
  if (coder.batch_from(first, 2) == 2) {
    allocation_ptr const second =
        engine_.outbound_for_batch(lock, *rooms.front(), coder.room_to_encode(first, 2));
    if (second != nullptr) rooms.push_back(second);
  }

  std::vector<slab_ptr> batch;
  batch.reserve(rooms.size());
  for (allocation_ptr const& room : rooms) {
    batch.push_back(std::make_shared<stored_slab>(
        stored_slab{.storage = room,
                    .array_bytes = array_bytes(array.slab_descriptor(first + batch.size())),
                    .priority = urgency}));
  }
  std::vector<std::shared_ptr<void>> used{rooms.begin(), rooms.end()};
  used.push_back(coder.range());
  event_ptr const written = enqueue(
      lock, stream, [&]() -> auto const& { return used; },
      [&] {
        std::vector<frame_slot> slots;
        for (slab_ptr const& slab : batch) {
          used.push_back(slab->length = backend_.share(u64{0}));
          slots.push_back({slab->storage->parts.front(), slab->length.get()});
        }
        coder.encode(first, slots);
      });
  for (slab_ptr const& slab : batch) {
    slab->written = written;
    engine_.add(slabs.emplace_back(slab));
  }
}

bool slab_runner::is_resident(allocation const& storage) const {
  return storage.parts.size() == 1 && storage.is_on_gpu == backend_.device().is_cuda();
}

void slab_runner::decode_one(held_lock& lock, slab_codec const& coder, u64 index,
                             frame_snapshot frame, stream_ref stream) {
  u64 const frame_room = is_resident(*frame.storage) ? 0 : round_up(frame.bytes, room_alignment);
  u64 const bytes = frame_room + coder.room_to_decode(index, 1);
  allocation_ptr const room = bytes == 0 ? nullptr : engine_.allocate_inbound(lock, bytes);
  bool const is_on_disk = frame.storage->parts.empty();
  auto const start = std::chrono::steady_clock::now();
  enqueue(
      lock, stream, [&] { return std::pair{frame.storage, room}; },
      [&] {
        if (frame_room != 0) {
          std::optional<traced_wait> wait;
          if (is_on_disk) wait.emplace("the disk");
          frame.written = inbound_mover_.move(*room, *frame.storage, frame.bytes);
        }
        if (frame.written != nullptr) backend_.tracker()->order_after(frame.written, stream);
        std::span<std::byte> const spare =
            room == nullptr ? std::span<std::byte>{} : room->parts.front();
        auto const held = frame.within(frame_room != 0 ? spare : frame.storage->parts.front());
        coder.decode(index, {&held, 1}, spare.subspan(frame_room));
      });
  if (is_on_disk)
    engine_.count_stall(
        std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count());
}

u64 slab_runner::decode_next(held_lock& lock, slab_codec const& coder, u64 first,
                             std::span<frame_snapshot> frames, stream_ref stream) {
  u64 count = 0;
  while (count < frames.size() && is_resident(*frames[count].storage)) ++count;
  allocation_ptr const room =
      count < 2 ? nullptr : engine_.inbound_for_batch(coder.room_to_decode(first, count));
  if (room == nullptr) {
    decode_one(lock, coder, first, std::move(frames.front()), stream);
    return 1;
  }
  frames = frames.first(count);
  std::vector<allocation_ptr> used{room};
  std::vector<std::span<std::byte const>> held;
  for (frame_snapshot& frame : frames) {
    held.push_back(frame.within(frame.storage->parts.front()));
    used.push_back(std::move(frame.storage));
  }
  enqueue(
      lock, stream, [&]() -> auto const& { return used; },
      [&] {
        for (frame_snapshot const& frame : frames) {
          if (frame.written != nullptr) backend_.tracker()->order_after(frame.written, stream);
        }
        coder.decode(first, held, room->parts.front());
      });
  return count;
}

}  // namespace gapless::detail
