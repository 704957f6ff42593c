#include "store/tiers.hpp"

#include "core/fail.hpp"
#include "core/tracing.hpp"

namespace gapless::detail {
namespace {

constexpr u64 area_unit = 256;
constexpr u64 part_bytes = pinned_arena::extent_bytes / 4;

}  // namespace

allocation_ptr tier::empty_allocation() {
  return {new allocation, [this](allocation* released) {
            std::unique_ptr<allocation> const owned{released};
            deallocate(*owned);
            used_ -= owned->bytes;
          }};
}

allocation_ptr tier::grant(allocation_ptr room, u64 bytes) noexcept {
  room->bytes = bytes;
  used_ += bytes;
  return room;
}

fixed_area::fixed_area(std::span<std::byte> memory, bool is_on_gpu)
    : tier{memory.size()}, is_on_gpu_{is_on_gpu} {
  if (!memory.empty()) heap_.add_extent({memory.data(), memory.size()});
}

allocation_ptr fixed_area::allocate(u64 bytes) {
  u64 const size = round_up(bytes, area_unit);
  allocation_ptr room = empty_allocation();
  room->is_on_gpu = is_on_gpu_;
  room->parts.reserve(1);
  std::scoped_lock const lock{mutex_};
  std::byte* const start = heap_.take(size);
  if (start == nullptr) return nullptr;
  room->parts.emplace_back(start, size);
  return grant(std::move(room), bytes);
}

void fixed_area::deallocate(allocation const& released) noexcept {
  std::scoped_lock const lock{mutex_};
  for (std::span<std::byte> const part : released.parts)
    heap_.give_back({part.data(), part.size()});
}

allocation_ptr heap_area::allocate(u64 bytes) {
  if (used() + bytes > budget()) return nullptr;
  allocation_ptr room = empty_allocation();
  room->parts.reserve(1);
  auto* const start = new (std::nothrow) std::byte[bytes];
  if (start == nullptr) return nullptr;
  room->parts.emplace_back(start, bytes);
  return grant(std::move(room), bytes);
}

void heap_area::deallocate(allocation const& released) noexcept {
  for (std::span<std::byte> const part : released.parts) delete[] part.data();
}

bool pinned_area::is_ready_for(u64 bytes) const {
  return arena_.usage().pinned + bytes > budget() || clock::now() < next_try_;
}

std::byte* pinned_area::allocate_part(u64 bytes) {
  if (clock::now() < next_try_) return arena_.take(bytes);
  try {
    return arena_.take_or_grow(bytes);
  } catch (error const&) {
    next_try_ = clock::now() + std::chrono::seconds{1};
    traced const trace_scope{
        "store move",
        "to host",
        bytes,
        1,
        {},
        "the system has refused to pin more memory, so the host tier is full for now"};
    return nullptr;
  }
}

allocation_ptr pinned_area::allocate(u64 bytes) {
  if (used() + bytes > budget()) return nullptr;
  allocation_ptr room = empty_allocation();
  room->parts.reserve(ceil_div(bytes, part_bytes));
  for (u64 at = 0; at < bytes; at += part_bytes) {
    u64 const size = min(part_bytes, bytes - at);
    std::byte* const start = allocate_part(size);
    if (start == nullptr) return nullptr;
    room->parts.emplace_back(start, size);
  }
  return grant(std::move(room), bytes);
}

void pinned_area::deallocate(allocation const& released) noexcept {
  for (std::span<std::byte> const part : released.parts) arena_.give_back(part);
}

}  // namespace gapless::detail
