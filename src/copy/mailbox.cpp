#include <atomic>

#include "copy/gdrcopy.hpp"
#include "core/driver.hpp"
#include "core/fail.hpp"
#include "core/tracing.hpp"
#include "gapless/immediate.hpp"

#if GAPLESS_WITH_CUDA
#include "core/per_gpu.hpp"
#include "memory/pinned_blocks.hpp"
#endif

namespace gapless {
namespace detail {

class mailbox_memory {
 public:
  std::shared_ptr<void> bytes;
  gdr_window const* window = nullptr;  ///< Null if the host reaches the bytes directly.
  char const* route = "host";
};

namespace {

constexpr std::size_t most_bytes = std::size_t{16} << 20;

#if GAPLESS_WITH_CUDA
/// Device memory with a window on it. Freeing it would wait for running kernels, so it is reused.
class mapped_pages {
 public:
  explicit mapped_pages(int /*ordinal*/) {}

  /// No bytes if GDRCopy refuses.
  mailbox_memory take(std::size_t bytes) {
    bytes = round_up(bytes, gpu_page_bytes);
    std::scoped_lock const lock{mutex_};
    if (!spare_.contains(bytes) && (is_refused_ || !add(bytes))) return {};
    slab const own = spare_.extract(spare_.find(bytes)).mapped();
    auto const give_back = [this, bytes, own](void*) {
      std::scoped_lock const guard{mutex_};
      spare_.emplace(bytes, own);
    };
    return {{own.pages, give_back}, own.window, "gdrcopy"};
  }

 private:
  struct slab {
    std::byte* pages;
    gdr_window const* window;
  };

  bool add(std::size_t bytes) {
    relaxed_capture_scope const relaxed;
    void* memory = nullptr;
    check_cuda(cudaMalloc(&memory, bytes + gpu_page_bytes), "allocating a mailbox");
    std::byte* const pages = static_cast<std::byte*>(memory) +
                             (0 - reinterpret_cast<std::uintptr_t>(memory)) % gpu_page_bytes;
    gdr_window const* const window =
        gdr_window::open(gdr_library::shared(), {pages, bytes}).release();
    is_refused_ = window == nullptr;
    if (!is_refused_) spare_.emplace(bytes, slab{pages, window});
    return !is_refused_;
  }

  std::mutex mutex_;
  std::multimap<std::size_t, slab> spare_;
  bool is_refused_ = false;
};
#endif

mailbox_memory memory_for(std::size_t bytes, device where) {
  if (!where.is_cuda()) return {std::make_shared<chunk[]>(divide_up(bytes, chunk_bytes))};
  require_gpu(where.ordinal());
  mailbox_memory memory;
#if GAPLESS_WITH_CUDA
  device_scope const on_device{where.ordinal()};
  if (gdr_library::shared().why_not() == nullptr)
    memory = per_gpu<mapped_pages>::of(where.ordinal()).take(bytes);
  if (memory.bytes == nullptr) memory = {pinned_blocks::shared().take(bytes), nullptr, "mapped"};
#endif
  return memory;
}

void require_inside(std::size_t offset, std::size_t bytes, std::size_t size) {
  if (offset <= size && bytes <= size - offset) return;
  fail(errc::invalid_argument, bytes, " bytes at offset ", offset, " do not lie in a mailbox of ",
       size);
}

/// Calls body(word) if the bytes are one aligned word, which then moves whole.
template <class Body>
bool with_word(std::byte* address, std::size_t bytes, Body const& body) {
  if (bytes == 8 && is_aligned<u64>(address)) {
    body(std::atomic_ref{*reinterpret_cast<u64*>(address)});
  } else if (bytes == 4 && is_aligned<u32>(address)) {
    body(std::atomic_ref{*reinterpret_cast<u32*>(address)});
  } else {
    return false;
  }
  return true;
}

}  // namespace
}  // namespace detail

using namespace detail;

mailbox::mailbox(std::size_t bytes, device where) : size_{bytes} {
  if (bytes == 0 || bytes > most_bytes)
    fail(errc::invalid_argument, "a mailbox has 1 byte to 16 MiB, not ", bytes);
  memory_ = std::make_shared<mailbox_memory>(memory_for(bytes, where));
  traced const event{"mailbox", memory_->route, bytes};
  write(0, {std::vector<std::byte>(bytes).data(), bytes});
}

void* mailbox::data() const noexcept { return memory_->bytes.get(); }

std::string_view mailbox::route() const noexcept { return memory_->route; }

void mailbox::write(std::size_t offset, const_memory_span from) const {
  require_inside(offset, from.size, size_);
  if (from.size == 0) return;
  if (memory_->window != nullptr) return memory_->window->write(offset, from.data, from.size);
  std::byte* const to = static_cast<std::byte*>(data()) + offset;
  auto const store_word = [&]<class Word>(std::atomic_ref<Word> word) {
    word.store(detail::load<Word>(from.data), std::memory_order_release);
  };
  if (!with_word(to, from.size, store_word)) std::memcpy(to, from.data, from.size);
}

void mailbox::read(std::size_t offset, memory_span to) const {
  require_inside(offset, to.size, size_);
  if (to.size == 0) return;
  if (memory_->window != nullptr) return memory_->window->read(offset, to.data, to.size);
  std::byte* const from = static_cast<std::byte*>(data()) + offset;
  auto const load_word = [&](auto word) {
    detail::store(to.data, word.load(std::memory_order_acquire));
  };
  if (!with_word(from, to.size, load_word)) std::memcpy(to.data, from, to.size);
}

}  // namespace gapless
