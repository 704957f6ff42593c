#include <vector>

#include "api/host_frame.hpp"
#include "codec/registry.hpp"
#include "core/fail.hpp"
#include "core/system.hpp"
#include "frame/header.hpp"
#include "gapless/file.hpp"
#include "io/format.hpp"

namespace gapless {

using namespace detail;

struct [[gnu::visibility("hidden")]] file_reader::state {
  struct frame_offsets {
    u64 in_file;
    u64 in_array;
  };

  state(std::filesystem::path const& path, array_limit limit) : file{path}, max_array_bytes{limit} {
    refuse_bare_frame();
    read_index({file, file_format});
  }

  template <class... Parts>
  [[noreturn]] void refuse(errc code, Parts const&... parts) const {
    refuse_file(file, code, parts...);
  }

  /// Reads a part that the file's checksum covers.
  template <class T>
  void read_checked(u64 offset, std::span<T> items) {
    file.read(offset, std::as_writable_bytes(items));
    checksum += checksum_at(std::as_bytes(items), offset);
  }

  void refuse_bare_frame() const {
    u32 magic = 0;
    if (file.size() >= file_format.least_bytes)
      file.read(0, std::as_writable_bytes(std::span{&magic, 1}));
    if (magic == frame_magic)
      refuse(errc::not_gapless_data, "is a bare frame, not a gapless file; use from_bytes");
  }

  void read_index(container_reader<file_head, file_foot> const& container) {
    head = container.head();
    file_foot const& foot = container.foot();
    checksum = checksum_at(std::as_bytes(std::span{&head, 1}), 0) +
               checksum_at(std::as_bytes(std::span{&foot, 1}).first(checked_foot_bytes),
                           container.foot_offset());

    // Each size is checked against the file's before anything is allocated for it.
    u64 room = container.body_bytes();
    auto const take = [&](u64 count, u64 each) {
      if (count > room / each) refuse(errc::corrupt, "is damaged: its parts do not fit in it");
      room -= count * each;
      return count;
    };
    preamble.resize(take(round_up(min(head.preamble_bytes, file.size()), vec_bytes), 1));
    index.resize(take(foot.frame_count, sizeof(file_entry)));
    std::vector<u8> stored(take(foot.descriptor_bytes / 8, 8) * 8);

    u64 const frames_at = sizeof head + preamble.size();
    u64 const index_at = frames_at + room;
    read_checked(sizeof head, std::span{preamble});
    read_checked(index_at, std::span{index});
    read_checked(index_at + index.size() * sizeof(file_entry), std::span{stored});
    container.require_checksum(checksum, "preamble or index");
    if (head.order > (fortran_order | big_endian) || head.kind < 1 ||
        head.kind > static_cast<u32>(file_kind::records)) {
      refuse(errc::unsupported_format, "is of a kind that this release lacks; upgrade gapless");
    }
    preamble.resize(head.preamble_bytes);
    whole = parse_descriptor(stored);

    offsets.push_back({frames_at, 0});
    for (file_entry const& entry : index) {
      auto const [in_file, in_array] = offsets.back();
      if (entry.array_bytes > array_bytes(whole) - in_array) break;
      offsets.push_back({in_file + take(entry.frame_bytes, 1), in_array + entry.array_bytes});
    }
    if (room != 0 || offsets.size() <= index.size() ||
        offsets.back().in_array != array_bytes(whole)) {
      refuse(errc::corrupt, "is damaged: its frames do not add up to its array");
    }
  }

  input_file file;
  array_limit max_array_bytes;
  file_head head{};
  u64 checksum = 0;
  std::vector<std::byte> preamble;
  std::vector<file_entry> index;
  std::vector<frame_offsets> offsets;  // of each frame, and of the end
  gapless::descriptor whole;
};

file_reader::file_reader(std::filesystem::path const& path, array_limit max_array_bytes)
    : state_{std::make_unique<state>(path, max_array_bytes)} {}

file_reader::file_reader(file_reader&&) noexcept = default;
file_reader& file_reader::operator=(file_reader&&) noexcept = default;
file_reader::~file_reader() = default;

file_kind file_reader::kind() const noexcept { return static_cast<file_kind>(state_->head.kind); }

std::span<std::byte const> file_reader::preamble() const noexcept { return state_->preamble; }

file_order file_reader::order() const noexcept {
  return {(state_->head.order & fortran_order) != 0, (state_->head.order & big_endian) != 0};
}

descriptor const& file_reader::descriptor() const noexcept { return state_->whole; }

std::size_t file_reader::frame_count() const noexcept { return state_->index.size(); }

std::uint64_t file_reader::array_offset(std::size_t index) const {
  if (index > frame_count()) state_->refuse(errc::invalid_argument, "has no frame ", index);
  return state_->offsets[index].in_array;
}

compressed_array file_reader::read_frame(std::size_t index) const {
  if (index >= frame_count()) state_->refuse(errc::invalid_argument, "has no frame ", index);
  file_entry const& entry = state_->index[index];
  buffer const storage = context{device::cpu()}.allocate(entry.frame_bytes, {});
  state_->file.read(state_->offsets[index].in_file, storage.bytes());
  try {
    compressed_array frame = checked_frame(storage, state_->max_array_bytes);
    bool const is_side = kind() == file_kind::records && entry.array_bytes == 0;
    bool const is_its_part = frame.descriptor().dtype == descriptor().dtype &&
                             array_bytes(frame.descriptor()) == entry.array_bytes;
    if (detail::load<u64>(storage.data() + 8 * header_checksum_word) != entry.header_check ||
        !(is_side || is_its_part)) {
      fail(errc::corrupt, "the frame is not the one that the index lists");
    }
    return frame;
  } catch (error const& problem) {
    state_->refuse(problem.code(), "fails at frame ", index + 1, " of ", frame_count(), ": ",
                   problem.what());
  }
}

}  // namespace gapless
