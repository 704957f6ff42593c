// Between the slabs of a caller's array and their frames in a store's working space.
//
//   room := frame     at its worst case
//           values    a dense copy of a slab that is in pageable memory
//           scratch   the codec's, and any staging copy that the slab's layout needs
//
// Several slabs can be coded as one batch, which fills a GPU better than a small slab does. The
// last slab's room then has the scratch of them all.
#pragma once

#include "api/array_checks.hpp"
#include "api/backend.hpp"
#include "gapless/store.hpp"
#include "io/slabs.hpp"

namespace gapless::detail {

/// The room for a frame, a copy or scratch is a multiple of this.
inline constexpr u64 room_alignment = 256;

/// What a store knows of an array without its frames.
struct stored_array {
  descriptor desc;
  bool is_raw;  ///< Its frames are its values, padded to 16 bytes.
  shape slab_extents;

  [[nodiscard]] u64 slabs() const { return slab_grid{desc.shape, slab_extents}.count(); }
  [[nodiscard]] descriptor slab_descriptor(u64 index) const {
    return {desc.dtype, slab_grid{desc.shape, slab_extents}.at(index).extents, desc.options};
  }
};

/// The working space that reading a slab takes besides its frame. `with_copy` is for an output that
/// the codec cannot write in place.
[[nodiscard]] u64 decoding_room(descriptor const& slab, bool with_copy);

/// One call's work on one array.
class slab_codec {
 public:
  /// `is_pageable` means in pageable memory, where the store is on a GPU.
  slab_codec(backend& back_end, stored_array const& array, checked_array const& values,
             bool is_pageable, stream_ref stream);

  /// Why this takes a slower route than it might, or null.
  [[nodiscard]] char const* fallback() const;

  /// A relative bound is of the whole array, so its range is found before its slabs are encoded.
  [[nodiscard]] bool needs_range() const {
    return array_.desc.options.rel_error && array_.slabs() > 1;
  }
  void find_range(std::shared_ptr<value_range> room);

  /// What must be kept until the stream has passed the call.
  [[nodiscard]] std::shared_ptr<void> range() const { return range_; }

  /// How many slabs from `first` on can be one batch: at least 1, and at most `most`.
  [[nodiscard]] u64 batch_from(u64 first, u64 most) const;

  /// The room of the last slab in a batch of `count` from `first` on.
  [[nodiscard]] u64 room_to_encode(u64 first, u64 count) const;
  void encode(u64 first, std::span<frame_slot const> rooms) const;

  /// Besides the frames. It may be 0.
  [[nodiscard]] u64 room_to_decode(u64 first, u64 count) const;
  void decode(u64 first, std::span<std::span<std::byte const> const> frames,
              std::span<std::byte> room) const;

 private:
  struct slab_values;

  [[nodiscard]] slab_values slab_at(u64 index) const;
  [[nodiscard]] u64 frame_room(slab_values const& slab) const;
  [[nodiscard]] bool needs_copy(slab_values const& slab) const;
  [[nodiscard]] u64 copy_room(slab_values const& slab) const;
  [[nodiscard]] context_options with_scratch(std::span<std::byte> room) const;
  void gather(slab_values const& slab, std::byte* dense) const;
  void scatter(slab_values const& slab, std::byte const* dense) const;

  backend& backend_;
  stored_array const& array_;
  checked_array values_;
  bool is_pageable_;
  stream_ref stream_;
  u32 width_;
  context_options options_;
  std::shared_ptr<value_range> range_;
};

}  // namespace gapless::detail
