// Every system call that gapless makes. A port to another platform rewrites system.cpp alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace gapless::detail {

[[nodiscard]] long process_id() noexcept;

/// The process that made something. A forked child has a copy of that, but none of the threads or
/// CUDA state behind it, and must leave its files alone.
class owning_process {
 public:
  /// Whether the calling process is that one. This makes no system call.
  [[nodiscard]] bool is_this() const noexcept { return forks_ == forks_so_far(); }

 private:
  [[nodiscard]] static unsigned forks_so_far() noexcept;

  unsigned forks_ = forks_so_far();
};

/// The cores that this process may run on.
[[nodiscard]] unsigned usable_cores() noexcept;

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Asks for huge pages wherever whole ones fit, so that fresh memory takes far fewer page faults.
void prefer_huge_pages(void* data, std::size_t bytes) noexcept;

/// Zeroed memory that is already resident, in huge pages where the system allows.
[[nodiscard]] std::span<std::byte> map_touched_pages(std::size_t bytes);
void unmap_pages(std::span<std::byte> pages) noexcept;

/// Zeroed memory that other processes of this user on this host can map. It has no name and cannot
/// change its size, and it ends with its last mapping.
class shared_pages {
 public:
  [[nodiscard]] static shared_pages create(std::size_t bytes);

  /// Throws unless that process's `handle` is such memory.
  [[nodiscard]] static shared_pages open(long process, int handle);

  shared_pages(shared_pages&& other) noexcept;
  shared_pages& operator=(shared_pages&&) = delete;
  ~shared_pages();

  [[nodiscard]] int handle() const noexcept { return handle_; }
  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }

 private:
  explicit shared_pages(int handle) noexcept : handle_{handle} {}
  void map(std::size_t bytes);

  int handle_;
  std::span<std::byte> bytes_;
};

/// A shared library that stays loaded. Null if it cannot be, and `why_not` then says why.
[[nodiscard]] void* load_library(char const* name, std::string& why_not);

/// The shared library that has this code, or else the program itself.
[[nodiscard]] void* library_holding(void const* code) noexcept;

[[nodiscard]] void* find_symbol(void* library, char const* name) noexcept;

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

/// A new folder in `parent`, which is made if need be, that only this user can enter.
[[nodiscard]] std::filesystem::path make_private_folder(std::filesystem::path const& parent);

/// A file that only this user can read, and that nothing flushes. Whoever makes it removes it.
class private_file {
 public:
  /// Makes the file if need be. Writing starts at `offset`, and the rest of it stays as it is.
  private_file(std::filesystem::path path, std::uint64_t offset);
  private_file(private_file const&) = delete;
  private_file& operator=(private_file const&) = delete;
  ~private_file();

  void write(std::span<std::byte const> bytes);

  /// Some file systems report a failed write only here.
  void close();

 private:
  std::filesystem::path path_;
  int handle_;
};

/// Gives a range of whole blocks back to the file system. False if that has no such call.
[[nodiscard]] bool punch_hole(std::filesystem::path const& path, std::uint64_t offset,
                              std::uint64_t bytes) noexcept;

/// A file that appears whole or not at all. It is written beside its final place, under a hidden
/// name; `commit` flushes it and renames it, and the destructor otherwise removes it. A file that
/// it replaces passes on its permissions, and a symbolic link is followed, even a dangling one.
class output_file {
 public:
  explicit output_file(std::filesystem::path const& path);
  output_file(output_file const&) = delete;
  output_file& operator=(output_file const&) = delete;
  ~output_file() { discard(); }

  /// After a failure the file is gone, and every later call throws.
  void write(std::span<std::byte const> bytes);

  /// Goes back to the start, to fill in a header that depends on what follows it.
  void rewind();

  /// Unless it `may_replace` one, this throws if the file exists, even one that has just appeared.
  void commit(bool may_replace = true);
  void discard() noexcept;

 private:
  [[noreturn]] void give_up();

  std::filesystem::path path_;
  std::filesystem::path draft_;
  int handle_ = -1;
  owning_process owner_;
};

}  // namespace gapless::detail
