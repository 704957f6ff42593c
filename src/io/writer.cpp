#include <tuple>
#include <vector>

#include "api/array_checks.hpp"
#include "codec/registry.hpp"
#include "core/fail.hpp"
#include "core/system.hpp"
#include "frame/header.hpp"
#include "gapless/file.hpp"
#include "io/format.hpp"

namespace gapless {

using namespace detail;

struct [[gnu::visibility("hidden")]] file_writer::state {
  state(std::filesystem::path const& path, file_kind holds)
      : file{path, file_format}, kind{holds} {}

  /// Writes a part that the file's checksum covers.
  void write_checked(std::span<std::byte const> bytes) {
    checksum += checksum_at(bytes, file.offset());
    file.write(bytes);
  }

  /// `share` is how many of the array's bytes the frame holds.
  void write_frame(compressed_array const& frame, u64 share) {
    context const host{device::cpu()};
    compressed_array const on_host = frame.device().is_cuda() ? host.compact(frame, {}) : frame;
    auto const bytes = on_host.frame().first(on_host.wait_for_size());
    host.verify({bytes, frame.descriptor()}, {});  // a damaged one must not replace a sound file

    file.write(bytes);
    index.push_back({bytes.size(), share, detail::load<u64>(&bytes[8 * header_checksum_word])});
  }

  container_writer file;
  file_kind kind;
  u64 checksum = 0;
  std::vector<file_entry> index;
  std::optional<dtype> type;
  u64 values = 0;
};

file_writer::file_writer(std::filesystem::path const& path, file_kind kind,
                         std::span<std::byte const> preamble, file_order order)
    : state_{std::make_unique<state>(path, kind)} {
  file_head const head{
      file_format.magic, file_format.version, static_cast<u32>(kind), preamble.size(),
      (order.is_fortran ? fortran_order : 0) | (order.is_big_endian ? big_endian : 0)};
  std::vector<std::byte> padded(preamble.begin(), preamble.end());
  padded.resize(round_up(padded.size(), vec_bytes));
  state_->write_checked(std::as_bytes(std::span{&head, 1}));
  state_->write_checked(padded);
}

file_writer::file_writer(file_writer&&) noexcept = default;
file_writer& file_writer::operator=(file_writer&&) noexcept = default;
file_writer::~file_writer() = default;

void file_writer::append(compressed_array const& frame) {
  descriptor const& desc = frame.descriptor();
  if (state_->type.value_or(desc.dtype) != desc.dtype) {
    fail(errc::invalid_argument, "a frame of ", name_of(desc.dtype),
         " cannot follow frames of another dtype in one file");
  }
  if (state_->kind == file_kind::records && array_bytes(desc) == 0)
    fail(errc::invalid_argument, "in a file of records, only a side frame may be empty");
  state_->write_frame(frame, array_bytes(desc));
  state_->type = desc.dtype;
  state_->values += desc.shape.count();
}

void file_writer::append_side(compressed_array const& frame) {
  if (state_->kind != file_kind::records)
    fail(errc::invalid_argument, "only a file of records takes a side frame");
  state_->write_frame(frame, 0);
}

void file_writer::commit(descriptor const& whole) {
  if (state_->type.value_or(whole.dtype) != whole.dtype || state_->values != whole.shape.count()) {
    fail(errc::invalid_argument, "the file's frames hold ", state_->values, " values of ",
         name_of(state_->type.value_or(whole.dtype)), ", which is not ",
         to_string(whole.dtype, whole.shape));
  }
  check_options(whole.options, whole.dtype);
  stored_descriptor const stored = store_descriptor(whole);
  state_->write_checked(std::as_bytes(std::span{state_->index}));
  state_->write_checked(std::as_bytes(std::span{stored.words, stored.count}));

  file_foot const foot{state_->index.size(), sizeof(u64) * stored.count, 0, 0};
  state_->write_checked(std::as_bytes(std::span{&foot, 1}).first(checked_foot_bytes));
  state_->file.commit(state_->checksum);
}

void save(std::filesystem::path const& path, compressed_array const& frame) {
  file_writer writer{path, file_kind::array};
  writer.append(frame);
  writer.commit(frame.descriptor());
}

}  // namespace gapless
