// Small transfers that happen at once, on no stream.
//
// `write_now` and `read_now` use GDRCopy where its library and kernel module are installed. The
// environment variable GAPLESS_GDRCOPY can name another library file, and GAPLESS_GDRCOPY=0
// switches GDRCopy off.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "gapless/copy.hpp"

namespace gapless {

namespace detail {
class mailbox_memory;
}

/// Returns the reason why GDRCopy is not in use, or an empty string if it is.
[[nodiscard]] std::string_view why_no_gdrcopy();

/// Copies from host memory into any buffer, and returns once the bytes are there.
///
/// Ordering  The copy is not ordered with work that is already enqueued, and does not wait for any
///           of the caller's streams. Work that is enqueued after the call returns sees the bytes.
///           To talk to a running kernel, use a `mailbox`.
/// Route     It uses GDRCopy, through a mapping that is made on first use. The 256 most recently
///           used pages of 64 KiB stay mapped, until a later call finds that their buffer has been
///           freed. Without GDRCopy it copies on a stream of gapless's own. That counts as a
///           fallback, unless the copy is so large that GDRCopy would be slower.
void write_now(memory_span to, const_memory_span from, call_site caller = call_site{});

/// Copies from any buffer to host memory, with the same ordering and routes as `write_now`.
void read_now(memory_span to, const_memory_span from, call_site caller = call_site{});

/// Sets up in advance what the first `write_now` or `read_now` on this buffer would set up. That
/// takes about 1 ms for each page. With GDRCopy, a buffer that is too large for the pages that stay
/// mapped throws `errc::over_budget`.
void prepare(const_memory_span buffer);

/// A small buffer, initially zero, that the host shares with running kernels. `write` and `read`
/// make no CUDA call and take no lock, so any thread may use them, and so may a graph's host node.
/// Copies of a mailbox refer to the same bytes. The caller must keep one copy for as long as a
/// kernel uses them.
///
/// Memory order  A flag is 4 or 8 aligned bytes. Writing one is an atomic release, and reading one
///               an atomic acquire. So write a message and then its flag, and read the flag and
///               then the message. A kernel pairs with that by loads and stores of the flag through
///               `cuda::atomic_ref<T, cuda::thread_scope_system>`. Read-modify-write operations are
///               not atomic between the two sides.
class mailbox {
 public:
  /// The constructor calls CUDA, unless the device is the CPU, where a mailbox is ordinary memory.
  /// A mailbox has from 1 byte to 16 MiB.
  explicit mailbox(std::size_t bytes, device device = device::cuda());

  /// The address to pass to a kernel.
  [[nodiscard]] void* data() const noexcept;
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// "mapped", for pinned host memory that the GPU reaches, or "host" on the CPU.
  [[nodiscard]] std::string_view route() const noexcept;

  /// These throw if the bytes do not lie in the mailbox.
  void write(std::size_t offset, const_memory_span from) const;
  void read(std::size_t offset, memory_span to) const;

  /// `write` and `read` for one value.
  template <class T>
  void store(std::size_t offset, T const& value) const {
    write(offset, std::span{&value, 1});
  }
  template <class T>
  [[nodiscard]] T load(std::size_t offset) const {
    T value;
    read(offset, std::span{&value, 1});
    return value;
  }

 private:
  std::shared_ptr<detail::mailbox_memory> memory_;
  std::size_t size_;
};

}  // namespace gapless
