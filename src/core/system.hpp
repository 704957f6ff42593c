// Every system call that gapless makes. A port to another platform rewrites system.cpp alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

namespace gapless::detail {

[[nodiscard]] long process_id() noexcept;

/// The cores that this process may run on.
[[nodiscard]] unsigned usable_cores() noexcept;

/// A regular file, read at any offset from any thread.
class input_file {
 public:
  explicit input_file(std::filesystem::path path);
  input_file(input_file const&) = delete;
  input_file& operator=(input_file const&) = delete;
  ~input_file();

  [[nodiscard]] std::filesystem::path const& path() const noexcept { return path_; }
  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }

  /// Fills `bytes` or throws.
  void read(std::uint64_t offset, std::span<std::byte> bytes) const;

 private:
  std::filesystem::path path_;
  int handle_;
  std::uint64_t size_ = 0;
};

/// A file that appears whole or not at all. It is written beside its final place, under a hidden
/// name; `commit` flushes it and renames it, and the destructor otherwise removes it. A file that
/// it replaces passes on its permissions, and a symbolic link is followed.
class output_file {
 public:
  explicit output_file(std::filesystem::path const& path);
  output_file(output_file const&) = delete;
  output_file& operator=(output_file const&) = delete;
  ~output_file() { discard(); }

  /// After a failure the file is gone, and every later call throws.
  void write(std::span<std::byte const> bytes);
  void commit();
  void discard() noexcept;

 private:
  [[noreturn]] void give_up();

  std::filesystem::path path_;
  std::filesystem::path draft_;
  int handle_ = -1;
};

}  // namespace gapless::detail
