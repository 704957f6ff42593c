// Runs a `slab_codec` in the store's working areas. It takes the room that the codec needs, brings
// in frames that are not resident, and keeps both alive until the caller's stream has passed them.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "store/mover.hpp"
#include "store/placement.hpp"
#include "store/slab_codec.hpp"

namespace gapless::detail {

/// What a reader needs of a stored slab, copied so that it can be used without the lock.
struct frame_snapshot {
  allocation_ptr storage;
  u64 bytes;
  event_ptr written;
  std::shared_ptr<u64> length;

  static frame_snapshot of(stored_slab const& slab) {
    return {slab.storage, slab.bytes, slab.written, slab.length};
  }

  /// The frame within `room`, or all of that while its length is unknown.
  [[nodiscard]] std::span<std::byte const> within(std::span<std::byte> room) const {
    return bytes != 0 ? room.first(bytes) : room;
  }
};

/// Each call is given the engine's lock, and releases it while it enqueues work.
class slab_runner {
 public:
  using held_lock = placement_engine::held_lock;

  slab_runner(backend& back_end, placement_engine& engine)
      : backend_{back_end}, engine_{engine}, inbound_mover_{back_end} {}

  /// Whether the store's device can decode a frame where it is.
  [[nodiscard]] bool is_resident(allocation const& storage) const;

  void find_range(held_lock& lock, slab_codec& coder, stream_ref stream);

  /// Encodes the slab of `array` that follows those in `slabs`, or the next two, and adds them to
  /// `slabs` and to the engine. The outbound area holds two such pairs, so that one can be enqueued
  /// while the other runs.
  void encode_next(held_lock& lock, slab_codec const& coder, stored_array const& array,
                   std::vector<slab_ptr>& slabs, priority urgency, stream_ref stream);

  /// `frames` are those of the slabs from `first` on. This decodes the resident ones at their start
  /// as one batch, or else the first alone, and returns how many it decoded.
  u64 decode_next(held_lock& lock, slab_codec const& coder, u64 first,
                  std::span<frame_snapshot> frames, stream_ref stream);

 private:
  /// Calls `work` with the lock released, and returns an event that follows it on `stream`. The
  /// result of used() is kept alive until that event completes, even if `work` throws.
  template <class Used, class Work>
  event_ptr enqueue(held_lock& lock, stream_ref stream, Used const& used, Work const& work);

  /// A frame that is not resident is first copied in on a stream of the store's own, so that the
  /// copy overlaps the caller's earlier work.
  void decode_one(held_lock& lock, slab_codec const& coder, u64 index, frame_snapshot frame,
                  stream_ref stream);

  backend& backend_;
  placement_engine& engine_;
  mover inbound_mover_;
};

}  // namespace gapless::detail
