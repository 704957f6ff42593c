// What a compressed_array knows: its buffer, its length, and which work is still using it.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "api/backend.hpp"
#include "core/try_finally.hpp"
#include "gapless/compressed_array.hpp"

namespace gapless::detail {

enum class access : u8 { read, write };

class frame_state {
 public:
  /// `tracker` is that of the storage's device, or null on the CPU.
  frame_state(descriptor const& desc, buffer storage, stream_tracker* tracker);
  frame_state(frame_state const&) = delete;
  frame_state& operator=(frame_state const&) = delete;

  /// Never waits. Whatever enqueued work still needs is handed to the stream tracker.
  ~frame_state();

  static frame_state& of(compressed_array const& handle) { return *handle.state_; }

  /// Makes a frame that uses `tracker` in place of its device's own, so that tests can simulate
  /// streams.
  [[nodiscard]] static compressed_array tracked_by(stream_tracker& tracker, descriptor const& desc,
                                                   buffer storage);

  /// Calls `enqueue`, which reads or writes `frames` on `stream`. Beforehand it orders the stream
  /// after conflicting work on those frames, and afterwards it records an event for later work to
  /// follow. The frames must all be on one device.
  template <class Enqueue>
  static void use(std::span<compressed_array const> frames, access mode, stream_ref stream,
                  Enqueue const& enqueue) {
    before_use(frames, mode, stream);
    try_finally(enqueue, [&] { after_use(frames, mode, stream); });
  }

  [[nodiscard]] descriptor const& desc() const { return desc_; }
  [[nodiscard]] std::span<std::byte> bytes() const { return storage_.bytes(); }
  [[nodiscard]] backend& back_end() const { return backend_; }

  /// The number that identifies this frame in the device's fault reports.
  [[nodiscard]] u32 owner() const { return owner_; }

  /// Where an encoder writes the length.
  [[nodiscard]] u64* length_word() const { return length_word_.get(); }

  /// Sets the length for a write whose length the host knows. It first waits for earlier writes,
  /// which would otherwise overwrite the length.
  void set_length(u64 bytes);

  [[nodiscard]] bool ready();
  [[nodiscard]] u64 wait_for_size();
  void wait();

  /// Call this after enqueueing an encoder. It makes the frame trusted and clears
  /// `inherited_bound`, unless the encoder was captured over an older frame, whose bytes remain
  /// until the graph is replayed.
  void note_encoded(stream_ref stream);

  std::atomic<bool> is_trusted{false};

  /// Whether it is for a slab of an array that is being written to a file.
  std::atomic<bool> is_slab{false};

  /// For a lossless frame of values that have been through a bounded codec, that codec's bound.
  std::atomic<double> inherited_bound{0};

 private:
  static void before_use(std::span<compressed_array const> frames, access mode, stream_ref stream);
  static void after_use(std::span<compressed_array const> frames, access mode, stream_ref stream);

  /// The events that an access of this kind must wait for.
  [[nodiscard]] std::vector<event_ptr> dependencies_for(access mode);
  void record_use(access mode, event_ptr const& event);
  void wait_for_writes();
  void defer_release();

  descriptor desc_;
  buffer storage_;
  backend& backend_;
  stream_tracker* tracker_;
  std::optional<stream_id> home_;  // the stream in whose order the storage is reused
  u32 owner_;
  std::shared_ptr<u64> length_word_;

  std::mutex mutex_;
  std::vector<event_ptr> writes_;  // the last write, and those captured in live graphs
  std::vector<event_ptr> reads_;   // the last read on each stream since that write
};

}  // namespace gapless::detail
