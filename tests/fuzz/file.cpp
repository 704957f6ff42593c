// The file container, the side frames of a file of records, and the joining of frames.

#include "fuzzing.hpp"

namespace gapless::test {
namespace {

using namespace detail;

void reseal_file(std::span<std::byte> file) {
  if (file.size() < sizeof(file_head) + sizeof(file_foot) || file.size() % 8 != 0) return;
  reseal_frames_in(file);
  u64 const foot_at = file.size() - sizeof(file_foot);
  auto const foot = detail::load<file_foot>(&file[foot_at]);
  u64 const preamble = detail::load<file_head>(file.data()).preamble_bytes;
  if ((preamble | foot.frame_count | foot.descriptor_bytes) > UINT32_MAX) return;
  u64 const frames_at = sizeof(file_head) + round_up(preamble, vec_bytes);
  u64 const index_bytes = foot.frame_count * sizeof(file_entry) + foot.descriptor_bytes / 8 * 8;
  if (frames_at + index_bytes > foot_at) return;

  u64 const index_at = foot_at - index_bytes;
  for (u64 i = 0, at = frames_at; i < foot.frame_count && at + min_header_bytes <= index_at; ++i) {
    std::byte* const stored = &file[index_at + i * sizeof(file_entry)];
    auto entry = detail::load<file_entry>(stored);
    entry.header_check = detail::load<u64>(&file[at + 8 * header_checksum_word]);
    detail::store(stored, entry);
    at += min<u64>(entry.frame_bytes, file.size());
  }
  detail::store(
      &file[foot_at + checked_foot_bytes],
      checksum_at(file.first(frames_at), 0) +
          checksum_at(file.subspan(index_at, index_bytes + checked_foot_bytes), index_at));
}

void decode(compressed_array const& frame) {
  descriptor const& desc = frame.descriptor();
  bytes values(array_bytes(desc));
  one_thread().decompress(frame, {values.data(), desc.dtype, desc.shape}, {});
}

}  // namespace

void fuzz(bytes input) {
  reseal_file(input);
  std::filesystem::path const path = written("input.gpl", input);
  file_reader const reader{path, most_array_bytes};
  std::uint64_t const size = array_bytes(reader.descriptor());
  if (size > most_array_bytes) return;
  if (reader.kind() == file_kind::records) {
    for (std::size_t i = 0; i < reader.frame_count(); ++i) decode(reader.read_frame(i));
  }
  compressed_array const frame = gapless::load(one_thread(), path, {});
  require(array_bytes(frame.descriptor()) == size);
  decode(frame);
}

}  // namespace gapless::test
