#include "store/slab_codec.hpp"

#include <utility>

#include "codec/registry.hpp"
#include "copy/gpu_copier.hpp"
#include "copy/strided.hpp"
#include "core/fail.hpp"
#include "core/system.hpp"
#include "gapless/copy.hpp"

namespace gapless::detail {
namespace {

/// A batch uploads tables that describe its slabs. This is ample for every codec.
constexpr u64 table_room(u64 slabs) { return slabs > 1 ? 4096 * slabs : 0; }

/// Hands a call its scratch from the store's own memory, so that the budget covers it.
class scratch_in final : public allocator {
 public:
  explicit scratch_in(std::span<std::byte> room) : left_{room} {}

  void* allocate(std::size_t bytes, stream_ref /*stream*/) override {
    bytes = round_up(bytes, room_alignment);
    if (bytes > left_.size())
      fail(errc::over_budget, "the store has no room for ", bytes, " bytes of scratch");
    return std::exchange(left_, left_.subspan(bytes)).data();
  }
  void deallocate(void* /*data*/, std::size_t /*bytes*/, stream_ref /*stream*/) noexcept override {}

 private:
  std::span<std::byte> left_;
};

u8* as_u8(std::byte const* bytes) { return reinterpret_cast<u8*>(const_cast<std::byte*>(bytes)); }

/// Before the host reads an array for itself: an earlier copy or read may still be filling it.
void await_copies_into([[maybe_unused]] checked_array const& array) {
#if GAPLESS_WITH_CUDA
  await_staged_copies(array.reach);
#endif
}

call_site const nowhere{nullptr, 0};

}  // namespace

u64 decoding_room(descriptor const& slab, bool with_copy) {
  return round_up(entry_of(slab).sizes_of(slab).decoder_scratch_bytes, room_alignment) +
         (with_copy ? round_up(array_bytes(slab), room_alignment) : 0);
}

/// A slab in the caller's memory.
struct slab_codec::slab_values {
  descriptor desc;
  strided_array values;
  std::array<i64, shape::max_rank> strides;  ///< In values.
  bool is_dense;

  [[nodiscard]] u64 bytes() const { return array_bytes(desc); }
  [[nodiscard]] mutable_array_view view() const {
    return {values.data, desc.dtype, desc.shape, {strides.data(), desc.shape.rank()}};
  }
};

slab_codec::slab_codec(backend& back_end, stored_array const& array, checked_array const& values,
                       bool is_pageable, stream_ref stream)
    : backend_{back_end},
      array_{array},
      values_{values},
      is_pageable_{is_pageable},
      stream_{stream},
      width_{static_cast<u32>(size_of(array.desc.dtype))},
      options_{back_end.default_allocator(),
               back_end.device().is_cuda() && !is_pageable ? 1 : usable_cores()} {}

char const* slab_codec::fallback() const {
  if (is_pageable_) return "the array is in pageable host memory, so it crosses PCIe uncompressed";
  codec_entry const& entry = entry_of(array_.desc);
  bool const is_staged = !array_.is_raw && needs_staging(entry, values_.data, values_.is_dense);
  return is_staged ? entry.can.staging_reason : nullptr;
}

slab_codec::slab_values slab_codec::slab_at(u64 index) const {
  auto const box = slab_grid{array_.desc.shape, array_.slab_extents}.at(index);
  slab_values slab{{array_.desc.dtype, box.extents, array_.desc.options}, values_, {}, false};
  for (std::size_t axis = 0; axis < box.extents.rank(); ++axis) {
    slab.values.data += static_cast<i64>(box.start[axis]) * values_.strides[axis];
    slab.strides[axis] = values_.strides[axis] / width_;
  }
  slab.is_dense = is_dense(slab.values, box.extents, width_);
  return slab;
}

u64 slab_codec::frame_room(slab_values const& slab) const {
  return round_up(array_.is_raw ? slab.bytes() : max_frame_bytes(slab.desc), room_alignment);
}

bool slab_codec::needs_copy(slab_values const& slab) const {
  return !array_.is_raw &&
         (is_pageable_ || needs_staging(entry_of(slab.desc), slab.values.data, slab.is_dense));
}

void slab_codec::gather(slab_values const& slab, std::byte* dense) const {
  auto const pair_for = [&](std::byte* to) {
    return pair_bytes(dense_array(as_u8(to), slab.desc.shape, width_), slab.values, slab.desc.shape,
                      width_);
  };
  if (!is_pageable_) return backend_.copy_strided(pair_for(dense), options_, stream_);
  if (!slab.is_dense) await_copies_into(values_);
  std::vector<std::byte> packed(slab.is_dense ? 0 : slab.bytes());
  if (!slab.is_dense) copy_strided_on_cpu({{pair_for(packed.data())}}, options_.threads);
  void const* const from =
      slab.is_dense ? static_cast<void const*>(slab.values.data) : packed.data();
  copy({dense, slab.bytes()}, {from, slab.bytes()}, stream_, {.ticket = false}, nowhere);
}

void slab_codec::scatter(slab_values const& slab, std::byte const* dense) const {
  auto const pair_for = [&](std::byte const* from) {
    return pair_bytes(slab.values, dense_array(as_u8(from), slab.desc.shape, width_),
                      slab.desc.shape, width_);
  };
  if (!is_pageable_) return backend_.copy_strided(pair_for(dense), options_, stream_);
  if (slab.is_dense) {
    copy({slab.values.data, slab.bytes()}, {dense, slab.bytes()}, stream_, {.ticket = false},
         nowhere);
    return;
  }
  std::vector<std::byte> packed(slab.bytes());
  copy(packed, {dense, slab.bytes()}, stream_, {}, nowhere).wait();
  copy_strided_on_cpu({{pair_for(packed.data())}}, options_.threads);
}

void slab_codec::find_range(std::shared_ptr<value_range> room) {
  if (is_pageable_) await_copies_into(values_);
  range_ = is_pageable_ ? backend_.share(value_range{}) : std::move(room);
  (is_pageable_ ? backend::of(device::cpu()) : backend_)
      .find_range(array_.desc, values_, range_.get(), options_, stream_);
}

u64 slab_codec::copy_room(slab_values const& slab) const {
  return needs_copy(slab) ? round_up(slab.bytes(), room_alignment) : 0;
}

context_options slab_codec::with_scratch(std::span<std::byte> room) const {
  return {std::make_shared<scratch_in>(room), options_.threads};
}

u64 slab_codec::batch_from(u64 first, u64 most) const {
  u64 const limit = array_.is_raw ? 0 : min(most, array_.slabs() - first);
  u64 count = 0;
  while (count < limit && !needs_copy(slab_at(first + count))) ++count;
  return max<u64>(count, 1);
}

u64 slab_codec::room_to_encode(u64 first, u64 count) const {
  u64 room = frame_room(slab_at(first + count - 1)) + table_room(count);
  for (u64 index = first; index < first + count && !array_.is_raw; ++index) {
    slab_values const slab = slab_at(index);
    room += copy_room(slab) + round_up(sizes_of(slab.desc).encoder_scratch_bytes, room_alignment);
  }
  return room;
}

void slab_codec::encode(u64 first, std::span<frame_slot const> rooms) const {
  slab_values const last = slab_at(first + rooms.size() - 1);
  auto const [room, length] = rooms.back();
  if (array_.is_raw) {
    *length = round_up(last.bytes(), vec_bytes);
    // The padding is cleared, or an erased array could reach a file.
    if (u64 const padding = *length - last.bytes(); padding != 0)
      backend_.clear(&room[last.bytes()], padding, stream_);
    return gather(last, room.data());
  }
  std::span<std::byte> rest = room.subspan(frame_room(last));
  encode_batch batch;
  for (u64 i = 0; i < rooms.size(); ++i) {
    slab_values const slab = slab_at(first + i);
    array_view input = slab.view();
    if (is_pageable_) {
      gather(slab, rest.data());
      input = {rest.data(), slab.desc.dtype, slab.desc.shape};
      rest = rest.subspan(copy_room(slab));
    }
    batch.add(input, slab.desc.options, {rooms[i].bytes.first(frame_room(slab)), rooms[i].length},
              {range_.get()});
  }
  backend_.encode(batch, with_scratch(rest), stream_);
}

u64 slab_codec::room_to_decode(u64 first, u64 count) const {
  u64 room = table_room(count);
  for (u64 index = first; index < first + count; ++index) {
    slab_values const slab = slab_at(index);
    room += decoding_room(slab.desc, needs_copy(slab));
  }
  return room;
}

void slab_codec::decode(u64 first, std::span<std::span<std::byte const> const> frames,
                        std::span<std::byte> room) const {
  slab_values const leading = slab_at(first);
  if (array_.is_raw) return scatter(leading, frames.front().data());
  decode_batch batch;
  for (u64 i = 0; i < frames.size(); ++i) {
    slab_values const slab = slab_at(first + i);
    batch.add({frames[i], slab.desc}, 0,
              is_pageable_ ? mutable_array_view{room.data(), slab.desc.dtype, slab.desc.shape}
                           : slab.view());
  }
  backend_.decode(batch, with_scratch(is_pageable_ ? room.subspan(copy_room(leading)) : room),
                  stream_);
  if (is_pageable_) scatter(leading, room.data());
}

}  // namespace gapless::detail
