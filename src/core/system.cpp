#include "core/system.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <random>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "core/fail.hpp"

namespace gapless::detail {
namespace {

constexpr char const* shared_name = "gapless-peer";

[[noreturn]] void fail_io(char const* verb, std::filesystem::path const& path, int number) {
  fail(errc::io, "cannot ", verb, " '", path.string(),
       "': ", std::generic_category().message(number));
}

/// False if it fails, and then `errno` says why.
bool write_all(int handle, std::span<std::byte const> bytes) noexcept {
  while (!bytes.empty()) {
    auto const put = ::write(handle, bytes.data(), bytes.size());
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) return false;
    bytes = bytes.subspan(static_cast<std::size_t>(put));
  }
  return true;
}

/// Makes a rename last through a power cut. Some file systems cannot, and the file is whole anyway.
void flush_folder(std::filesystem::path const& folder) noexcept {
  int const handle = ::open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (handle < 0) return;
  ::fsync(handle);
  ::close(handle);
}

}  // namespace

long process_id() noexcept { return ::getpid(); }

unsigned owning_process::forks_so_far() noexcept {
  static unsigned forks = 0;  // only a child's first thread writes it
  [[maybe_unused]] static int const watch = ::pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks;
}

unsigned usable_cores() noexcept {
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof cores, &cores) == 0) {
    return static_cast<unsigned>(CPU_COUNT(&cores));
  }
  return std::max(std::thread::hardware_concurrency(), 1U);
}

void prefer_huge_pages(void* data, std::size_t bytes) noexcept {
  if (std::align(huge_page_bytes, huge_page_bytes, data, bytes) != nullptr)
    ::madvise(data, bytes / huge_page_bytes * huge_page_bytes, MADV_HUGEPAGE);
}

std::span<std::byte> map_touched_pages(std::size_t bytes) {
  constexpr std::size_t page_bytes = 4096;
  std::size_t const kept = (bytes + huge_page_bytes - 1) / huge_page_bytes * huge_page_bytes;
  void* const mapped = ::mmap(nullptr, kept + huge_page_bytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED)
    fail(errc::out_of_memory, "the host has no room for another ", bytes, " bytes");

  std::size_t const before = (0 - reinterpret_cast<std::uintptr_t>(mapped)) % huge_page_bytes;
  std::byte* const start = static_cast<std::byte*>(mapped) + before;
  if (before != 0) ::munmap(mapped, before);
  ::munmap(start + kept, huge_page_bytes - before);
  ::madvise(start, bytes, MADV_HUGEPAGE);
  for (std::size_t at = 0; at < bytes; at += page_bytes)
    *static_cast<std::byte volatile*>(start + at) = std::byte{0};
  return {start, bytes};
}

void unmap_pages(std::span<std::byte> pages) noexcept {
  if (!pages.empty())
    ::munmap(pages.data(),
             (pages.size() + huge_page_bytes - 1) / huge_page_bytes * huge_page_bytes);
}

shared_pages shared_pages::create(std::size_t bytes) {
  shared_pages made{::memfd_create(shared_name, MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  if (made.handle_ < 0 || ::fchmod(made.handle_, 0600) != 0 ||
      ::ftruncate(made.handle_, static_cast<off_t>(bytes)) != 0 ||
      ::fcntl(made.handle_, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    fail_io("make", "shared memory", errno);
  }
  made.map(bytes);
  return made;
}

shared_pages shared_pages::open(long process, int handle) {
  std::string const path = "/proc/" + std::to_string(process) + "/fd/" + std::to_string(handle);
  auto const refuse = [&] { fail(errc::io, "'", path, "' is not memory that this user shares"); };

  // The name comes first, since opening anything else could have an effect.
  std::error_code problem;
  std::string const target = std::filesystem::read_symlink(path, problem);
  if (problem) fail_io("open", path, problem.value());
  if (!target.starts_with(std::string{"/memfd:"} + shared_name)) refuse();
  shared_pages opened{::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK)};
  struct stat facts{};
  if (opened.handle_ < 0 || ::fstat(opened.handle_, &facts) != 0) fail_io("open", path, errno);
  int const seals = ::fcntl(opened.handle_, F_GET_SEALS);
  if (facts.st_uid != ::geteuid() || seals < 0 || (seals & F_SEAL_SHRINK) == 0) refuse();
  opened.map(static_cast<std::size_t>(facts.st_size));
  return opened;
}

void shared_pages::map(std::size_t bytes) {
  void* const mapped = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, handle_, 0);
  if (mapped == MAP_FAILED) fail_io("map", "shared memory", errno);
  bytes_ = {static_cast<std::byte*>(mapped), bytes};
}

shared_pages::shared_pages(shared_pages&& other) noexcept
    : handle_{std::exchange(other.handle_, -1)}, bytes_{std::exchange(other.bytes_, {})} {}

shared_pages::~shared_pages() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
  if (handle_ >= 0) ::close(handle_);
}

void* load_library(char const* name, std::string& why_not) {
  void* const library = ::dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) why_not = ::dlerror();
  return library;
}

void* library_holding(void const* code) noexcept {
  Dl_info found{};
  void* const library =
      ::dladdr(code, &found) == 0 ? nullptr : ::dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  return library != nullptr ? library : RTLD_DEFAULT;
}

void* find_symbol(void* library, char const* name) noexcept { return ::dlsym(library, name); }

input_file::input_file(std::filesystem::path path)
    : path_{std::move(path)}, handle_{::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)} {
  if (handle_ < 0) fail_io("open", path_, errno);
  struct stat facts{};
  if (::fstat(handle_, &facts) != 0 || !S_ISREG(facts.st_mode)) {
    ::close(handle_);
    fail(errc::io, "cannot read '", path_.string(), "': it is not a regular file");
  }
  size_ = static_cast<std::uint64_t>(facts.st_size);
}

input_file::~input_file() { ::close(handle_); }

void input_file::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    auto const got = ::pread(handle_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail_io("read", path_, errno);
    if (got == 0) fail(errc::truncated, "'", path_.string(), "' ends early, at byte ", offset);
    offset += static_cast<std::uint64_t>(got);
    bytes = bytes.subspan(static_cast<std::size_t>(got));
  }
}

std::filesystem::path make_private_folder(std::filesystem::path const& parent) {
  std::error_code problem;
  std::filesystem::create_directories(parent, problem);
  std::string name = std::filesystem::absolute(parent, problem) / "gapless-spill-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) fail_io("make a folder in", parent, errno);
  return name;
}

private_file::private_file(std::filesystem::path path, std::uint64_t offset)
    : path_{std::move(path)},
      handle_{::open(path_.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)} {
  if (handle_ < 0) fail_io("write", path_, errno);
  if (::lseek(handle_, static_cast<off_t>(offset), SEEK_SET) >= 0) return;
  int const cause = errno;
  ::close(handle_);
  fail_io("write", path_, cause);
}

private_file::~private_file() {
  if (handle_ >= 0) ::close(handle_);
}

void private_file::write(std::span<std::byte const> bytes) {
  if (!write_all(handle_, bytes)) fail_io("write", path_, errno);
}

void private_file::close() {
  if (::close(std::exchange(handle_, -1)) != 0) fail_io("write", path_, errno);
}

bool punch_hole(std::filesystem::path const& path, std::uint64_t offset,
                std::uint64_t bytes) noexcept {
  int const handle = ::open(path.c_str(), O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
  if (handle < 0) return false;
  int const status = ::fallocate(handle, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                 static_cast<off_t>(offset), static_cast<off_t>(bytes));
  ::close(handle);
  return status == 0;
}

output_file::output_file(std::filesystem::path const& path) : path_{path} {
  struct stat existing{};
  bool const replaces = ::stat(path.c_str(), &existing) == 0;
  if (!replaces && errno != ENOENT) fail_io("write", path, errno);  // such as a loop of links
  if (replaces && !S_ISREG(existing.st_mode)) {
    fail(errc::io, "cannot write '", path.string(), "': it exists and is not a regular file");
  }

  // One link at a time, since the last may name a file that does not exist yet.
  for (std::error_code problem; std::filesystem::is_symlink(path_, problem);) {
    // A link in /proc, where /dev/stdout leads, stands for an open file that its owner may be
    // appending to, or that has lost its name.
    struct statfs folder{};
    bool const is_open_file = ::statfs((path_.parent_path() / ".").c_str(), &folder) == 0 &&
                              folder.f_type == PROC_SUPER_MAGIC;
    if (is_open_file && (existing.st_size != 0 || existing.st_nlink == 0)) {
      fail(errc::io, "cannot write '", path.string(),
           "': it is an open file that cannot be replaced; name a file of its own");
    }
    auto const target = std::filesystem::read_symlink(path_, problem);
    if (!problem) path_ = std::filesystem::absolute(path_, problem).parent_path() / target;
    if (problem) fail_io("write", path, problem.value());
  }
  std::random_device entropy;
  do {
    draft_ = path_.parent_path() / (".gapless-" + std::to_string(entropy()) + ".part");
    handle_ =
        ::open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? 0600 : 0666);
  } while (handle_ < 0 && errno == EEXIST);
  if (handle_ < 0) fail_io("write", path, errno);
  if (replaces) ::fchmod(handle_, existing.st_mode & 0777);
}

void output_file::write(std::span<std::byte const> bytes) {
  if (!write_all(handle_, bytes)) give_up();
}

void output_file::rewind() {
  if (::lseek(handle_, 0, SEEK_SET) != 0) give_up();
}

void output_file::commit(bool may_replace) {
  auto* const give_name = may_replace ? ::rename : ::link;  // NFS and Lustre lack RENAME_NOREPLACE
  if (::fsync(handle_) != 0 || give_name(draft_.c_str(), path_.c_str()) != 0) give_up();
  if (!may_replace) ::unlink(draft_.c_str());
  ::close(std::exchange(handle_, -1));
  flush_folder(path_.parent_path());
}

void output_file::discard() noexcept {
  if (handle_ < 0) return;
  ::close(std::exchange(handle_, -1));
  if (owner_.is_this()) ::unlink(draft_.c_str());
}

void output_file::give_up() {
  int const number = errno;
  if (handle_ < 0) fail(errc::invalid_argument, "'", path_.string(), "' is already closed");
  discard();
  fail_io("write", path_, number);
}

}  // namespace gapless::detail
