// The file container: a preamble, frames, and an index that ends the file (docs/format.md).
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "gapless/compressed_array.hpp"
#include "gapless/context.hpp"
#include "gapless/descriptor.hpp"

namespace gapless {

/// What a container holds. The numbers are those stored in it.
enum class file_kind : std::uint8_t {
  array = 1,  ///< An array that was saved from memory.
  file = 2,   ///< A compressed file. The preamble followed by the array's bytes restores it.

  /// A compressed file in which a header precedes each row of the array, as in SEG-Y. Side frames
  /// hold everything but the array.
  records = 3,
};

/// How the bytes of the original file differ from those of the array that the frames hold.
struct file_order {
  bool is_fortran = false;     ///< The original file's array has the same axes in reverse order.
  bool is_big_endian = false;  ///< The original file's numbers are big-endian.
};

/// Writes a container one frame at a time. The file appears at `path`, complete, when `commit` is
/// called. Until then, or if the writer is destroyed first, any existing file at `path` is
/// untouched. A call that cannot write throws `errc::io`.
class file_writer {
 public:
  file_writer(std::filesystem::path const& path, file_kind kind,
              std::span<std::byte const> preamble = {}, file_order order = {});
  file_writer(file_writer&&) noexcept;
  file_writer& operator=(file_writer&&) noexcept;
  ~file_writer();

  /// Waits for `frame`, checks it and writes it. The frame must hold the array's next values, in C
  /// order.
  void append(compressed_array const& frame);

  /// The same as `append`, for a side frame: one of any dtype that holds no part of the array. Only
  /// a file of records takes these.
  void append_side(compressed_array const& frame);

  /// Finishes the file, and flushes it to disk. Together, the frames must hold the array that
  /// `whole` describes.
  void commit(descriptor const& whole);

 private:
  struct state;
  std::unique_ptr<state> state_;
};

/// Reads a container one frame at a time, in any order and from any thread.
class file_reader {
 public:
  /// Checks everything except the frames themselves, so a truncated file or a damaged index throws
  /// here. The errors are those of `read_header`, and `errc::io`.
  explicit file_reader(std::filesystem::path const& path, array_limit max_array_bytes = {});
  file_reader(file_reader&&) noexcept;
  file_reader& operator=(file_reader&&) noexcept;
  ~file_reader();

  /// What the `file_writer` was given.
  [[nodiscard]] file_kind kind() const noexcept;
  [[nodiscard]] std::span<std::byte const> preamble() const noexcept;
  [[nodiscard]] file_order order() const noexcept;

  /// The array that the frames make up.
  [[nodiscard]] gapless::descriptor const& descriptor() const noexcept;

  [[nodiscard]] std::size_t frame_count() const noexcept;

  /// The offset in bytes at which the values of frame `index` start in the array. An index of
  /// `frame_count()` gives the array's size. A side frame has the same offset as the next frame.
  [[nodiscard]] std::uint64_t array_offset(std::size_t index) const;

  /// Reads frame `index` into host memory and checks its checksum. The errors are those of the
  /// constructor.
  [[nodiscard]] compressed_array read_frame(std::size_t index) const;

 private:
  struct state;
  std::unique_ptr<state> state_;
};

/// Waits for `frame` and writes it to a container. The unused part of its buffer is not written.
/// Throws `errc::io` if the file cannot be written.
void save(std::filesystem::path const& path, compressed_array const& frame);

/// Reads and checks a container, and returns its array as one compact frame on the context's
/// device. On a GPU it waits for `stream`, up to and including the copy. If the file has several
/// frames, they are joined. That may take as much host memory as the whole array. Every value keeps
/// its bound, but may differ from what its own frame decodes to.
///
/// The frames of a bounded codec cannot be joined if they were not cut at the edges of the whole
/// array's tiles or bricks, or if the file is in Fortran order, in which case the original order of
/// the axes is restored. Their values are then put into a larger, lossless frame, which is a
/// fallback. `wait_for_bound` still returns the file's bound.
///
/// A file of records is refused, because its frames alone need not give the original's values. The
/// other errors are those of `file_reader`.
[[nodiscard]] compressed_array load(context const& ctx, std::filesystem::path const& path,
                                    stream_ref stream, array_limit max_array_bytes = {});

}  // namespace gapless
