// What a gapless file and a persisted store have in common (docs/format.md).
//
//   container := head    the magic number, the version, and fields of the format's own
//                body    the frames and then an index, in the format's own layout
//                foot    the sizes that locate the index, a checksum, and the end mark
//
// The index comes last so that a writer can stream frames whose lengths it does not know in
// advance. A file that was cut short lacks its end mark. Each format decides what its checksum
// covers.
#pragma once

#include <memory>
#include <span>

#include "core/fail.hpp"
#include "core/system.hpp"
#include "frame/checksum.hpp"

namespace gapless::detail {

struct container_format {
  u64 magic;
  u32 version;
  u64 end_mark;

  /// Completes the message "'PATH' is not ...".
  char const* name;

  /// A shorter file is reported as not being of this format, rather than as truncated.
  u64 least_bytes;
};

/// The checksum of `bytes`, which start at `offset` in the range that is being summed. The
/// checksums of a range's parts add up to that of the whole.
inline u64 checksum_at(std::span<std::byte const> bytes, u64 offset) {
  return range_checksum(reinterpret_cast<u8 const*>(bytes.data()), bytes.size(), offset);
}

/// Throws an error whose message starts with the file's path.
template <class... Parts>
[[noreturn]] void refuse_file(input_file const& file, errc code, Parts const&... parts) {
  fail(code, "'", file.path().string(), "' ", parts...);
}

/// Reads and checks the two ends of a container. `Head` starts with the members `magic` and
/// `version`, and `Foot` ends with `checksum` and `end_mark`. The file must outlive this.
template <class Head, class Foot>
class container_reader {
 public:
  /// Throws if the magic number, the version or the end mark is wrong.
  container_reader(input_file const& file, container_format const& format) : file_{file} {
    if (file.size() >= format.least_bytes) read(0, head_.magic);
    if (head_.magic != format.magic)
      refuse_file(file, errc::not_gapless_data, "is not ", format.name);
    read(0, head_);
    if (head_.version != format.version) {
      refuse_file(file, errc::unsupported_format, "has format version ", head_.version,
                  " and this release reads version ", format.version, "; upgrade gapless");
    }
    if (file.size() >= sizeof head_ + sizeof foot_) read(foot_offset(), foot_);
    if (foot_.end_mark != format.end_mark)
      refuse_file(file, errc::truncated, "is truncated: it does not end with the end mark");
  }

  [[nodiscard]] Head const& head() const { return head_; }
  [[nodiscard]] Foot const& foot() const { return foot_; }
  [[nodiscard]] u64 foot_offset() const { return file_.size() - sizeof foot_; }
  [[nodiscard]] u64 body_bytes() const { return foot_offset() - sizeof head_; }

  /// Throws unless the foot holds this checksum. `covered` names what it covers, for the message.
  void require_checksum(u64 checksum, char const* covered) const {
    if (checksum == foot_.checksum) return;
    refuse_file(file_, errc::checksum_mismatch, "is damaged: its ", covered, " fails its checksum");
  }

 private:
  template <class T>
  void read(u64 offset, T& value) const {
    file_.read(offset, std::as_writable_bytes(std::span{&value, 1}));
  }

  input_file const& file_;
  Head head_{};
  Foot foot_{};
};

/// Writes a container from its head to its foot. It appears at `path`, whole, on `commit`.
class container_writer {
 public:
  container_writer(std::filesystem::path const& path, container_format const& format)
      : file_{path}, end_mark_{format.end_mark} {}

  /// The number of bytes that have been written.
  [[nodiscard]] u64 offset() const { return offset_; }

  void write(std::span<std::byte const> bytes) {
    file_.write(bytes);
    offset_ += bytes.size();
  }

  /// Ends the foot, whose sizes have been written, with the checksum and the end mark.
  void commit(u64 checksum, bool may_replace = true) {
    u64 const last_words[] = {checksum, end_mark_};
    write(std::as_bytes(std::span{last_words}));
    file_.commit(may_replace);
  }

 private:
  output_file file_;
  u64 end_mark_;
  u64 offset_ = 0;
};

}  // namespace gapless::detail
