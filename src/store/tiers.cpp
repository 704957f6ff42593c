#include "store/tiers.hpp"

#include "core/fail.hpp"
#include "file/format.hpp"

namespace gapless::detail {
namespace {

constexpr u64 area_unit = 256;
constexpr u64 part_bytes = pinned_arena::extent_bytes / 4;

/// Between a file and memory a frame passes through a buffer of this size, which is in no budget.
constexpr u64 stretch_bytes = u64{2} << 20;

}  // namespace

place_ptr tier::lend(place room, u64 bytes, std::function<void(place const&)> give_back) {
  used_ += bytes;
  return {new place{std::move(room)}, [this, bytes, back = std::move(give_back)](place* ended) {
            std::unique_ptr<place> const owned{ended};
            back(*owned);
            used_ -= bytes;
          }};
}

fixed_area::fixed_area(std::span<std::byte> memory, bool is_on_gpu)
    : tier{memory.size()}, is_on_gpu_{is_on_gpu} {
  if (!memory.empty()) heap_.add_extent(memory);
}

place_ptr fixed_area::take(u64 bytes) {
  u64 const size = round_up(bytes, area_unit);
  std::unique_lock lock{mutex_};
  std::byte* const start = heap_.take(size);
  lock.unlock();
  if (start == nullptr) return nullptr;
  return lend({{{start, size}}, is_on_gpu_}, bytes, [this](place const& ended) {
    std::scoped_lock const guard{mutex_};
    heap_.give_back(ended.parts.front());
  });
}

place_ptr heap_area::take(u64 bytes) {
  auto* const start = used() + bytes > budget() ? nullptr : new (std::nothrow) std::byte[bytes];
  if (start == nullptr) return nullptr;
  return lend({{{start, bytes}}}, bytes, [start](place const&) { delete[] start; });
}

bool pinned_area::is_ready_for(u64 bytes) const { return arena_.usage().pinned + bytes > budget(); }

place_ptr pinned_area::take(u64 bytes) {
  if (used() + bytes > budget()) return nullptr;
  auto const give_back = [this](place const& ended) {
    for (std::span<std::byte> const part : ended.parts) arena_.give_back(part);
  };
  place room;
  for (u64 at = 0; at < bytes; at += part_bytes) {
    u64 const size = lesser(part_bytes, bytes - at);
    std::byte* start = nullptr;
    try {
      start = arena_.take_or_grow(size);
    } catch (error const&) {
      arena_.set_budget(arena_.usage().pinned);  // the system has no more to give
    }
    if (start == nullptr) {
      give_back(room);
      return nullptr;
    }
    room.parts.emplace_back(start, size);
  }
  return lend(std::move(room), bytes, give_back);
}

spill_folder::spill_folder(std::filesystem::path const& parent, u64 budget)
    : tier{parent.empty() ? 0 : budget},
      folder_{parent.empty() ? parent : make_private_folder(parent)} {}

spill_folder::~spill_folder() {
  std::error_code ignored;
  if (!folder_.empty()) std::filesystem::remove_all(folder_, ignored);
}

place_ptr spill_folder::take(u64 bytes) {
  if (bytes > budget() - used()) return nullptr;
  return lend({.parts = {}, .spill = folder_ / std::to_string(files_++)}, bytes,
              [](place const& ended) {
                std::error_code ignored;
                std::filesystem::remove(ended.spill, ignored);
              });
}

mark_ptr mover::end() const {
  return where_.progress() == nullptr ? nullptr : where_.progress()->record(stream_.get());
}

void mover::wait() const {
  if (mark_ptr const done = end()) done->wait();
}

void mover::write(place const& to, u64 offset, std::span<std::byte const> bytes,
                  bool is_from_gpu) const {
  for (std::span<std::byte> const part : to.parts) {
    u64 const count = offset < part.size() ? lesser(part.size() - offset, bytes.size()) : 0;
    if (count != 0 && (to.is_on_gpu || is_from_gpu)) {
      where_.copy_in(&part[offset], bytes.data(), count, stream_.get());
    } else if (count != 0) {
      std::memcpy(&part[offset], bytes.data(), count);
    }
    bytes = bytes.subspan(count);
    offset -= lesser(offset, part.size());
  }
}

u64 mover::read(place const& from, u64 bytes,
                std::function<void(std::span<std::byte const>)> const& use) const {
  u64 checksum = 0;
  u64 done = 0;
  auto const pass_on = [&](std::span<std::byte const> stretch) {
    checksum += terms_at(stretch, done);
    use(stretch);
    done += stretch.size();
  };
  if (!from.parts.empty() && !from.is_on_gpu) {
    for (std::span<std::byte> const part : from.parts)
      pass_on(part.first(lesser(part.size(), bytes - done)));
    return checksum;
  }

  std::shared_ptr<input_file> const file =
      from.spill.empty() ? from.archive : std::make_shared<input_file>(from.spill);
  std::vector<std::byte> buffer(lesser(bytes, stretch_bytes));
  while (done < bytes) {
    std::span const stretch{buffer.data(), lesser(buffer.size(), bytes - done)};
    if (file != nullptr) {
      file->read(from.offset + done, stretch);
    } else {
      where_.copy_in(stretch.data(), &from.parts.front()[done], stretch.size(), stream_.get());
      wait();
    }
    pass_on(stretch);
  }
  if (file != nullptr && checksum != from.checksum) {
    fail(errc::checksum_mismatch, "'", file->path().string(),
         "' is damaged: its bytes do not match their checksum");
  }
  return checksum;
}

mark_ptr mover::move(place& to, place const& from, u64 bytes) const {
  u64 done = 0;
  if (to.parts.empty()) {
    private_file file{to.spill};
    to.checksum =
        read(from, bytes, [&](std::span<std::byte const> stretch) { file.write(stretch); });
    file.close();
    return nullptr;
  }
  if (from.parts.empty()) {
    read(from, bytes, [&](std::span<std::byte const> stretch) {
      write(to, done, stretch, false);
      if (to.is_on_gpu) wait();
      done += stretch.size();
    });
    return nullptr;
  }
  for (std::span<std::byte> const part : from.parts) {
    write(to, done, part.first(lesser(part.size(), bytes - done)), from.is_on_gpu);
    done += part.size();
  }
  return end();
}

}  // namespace gapless::detail
