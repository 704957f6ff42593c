// The store.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <mutex>
#include <thread>
#include <utility>

#include "common.hpp"
#include "core/system.hpp"
#include "core/try_finally.hpp"
#include "memory/stream_tracker.hpp"
#include "options.hpp"
#include "views.hpp"

namespace gapless::python {
namespace {

using namespace nb::literals;
using path = std::filesystem::path;

/// A call keeps the store alive, so `close` in another thread cannot pull it away.
class closable_store {
 public:
  closable_store(int ordinal, store_options const& setup, std::optional<path> const& persisted)
      : ordinal_{ordinal} {
    released_gil const released;
    device const device = context_on(ordinal).device();
    open_ = std::make_shared<store>(persisted ? store::open(*persisted, device, setup)
                                              : store{device, setup});
  }
  closable_store(closable_store const&) = delete;
  closable_store& operator=(closable_store const&) = delete;
  ~closable_store() {
    released_gil const released;
    close();
  }

  [[nodiscard]] std::shared_ptr<store> get() {
    std::scoped_lock const lock{mutex_};
    if (open_ == nullptr) throw error{errc::invalid_argument, "the store is closed"};
    return open_;
  }

  [[nodiscard]] std::size_t lend_to_xla() {
    return python::lend_to_xla(get(), device_at(ordinal_));
  }

  /// Other threads' calls get time to return, so that the spill files go before the process does.
  void close() {
    std::unique_lock lock{mutex_};
    std::shared_ptr<store> const last = std::exchange(open_, nullptr);
    lock.unlock();
    for (int waits = 0; last.use_count() > 1 && owner_.is_this() && waits < 5000; ++waits)
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }

  /// Runs work(store, view, stream) without the GIL.
  template <class Work>
  void enqueue(nb::handle view, address stream, nb::handle keep, Work const& work) {
    view_reader view_from;
    mutable_array_view const array = view_from(view);
    std::shared_ptr<void> const kept = reference_to(keep);
    released_gil const released;
    if (ordinal_ >= 0) detail::release_completed_everywhere();  // frees earlier calls' arrays
    detail::try_finally([&] { work(*get(), array, stream_at(stream)); },
                        [&] { keep_alive(ordinal_, stream, kept); });
  }

 private:
  int ordinal_;
  detail::owning_process owner_;
  std::mutex mutex_;
  std::shared_ptr<store> open_;
};

/// With no options, the store keeps an array uncompressed.
store_codec codec_of(std::optional<given_options> const& given) {
  return given ? store_codec{with_defaults(*given)} : std::nullopt;
}

}  // namespace

void bind_store(nb::module_& module) {
  using self = closable_store&;
  nb::class_<closable_store>(module, "Store")
      .def(
          "__init__",
          [](closable_store* made, int ordinal, std::size_t gpu, std::size_t host,
             std::optional<path> const& disk, std::uint64_t disk_bytes,
             std::optional<path> const& persisted, array_limit max_array_bytes) {
            new (made) closable_store{ordinal,
                                      {.gpu_bytes = gpu,
                                       .host_bytes = host,
                                       .disk_folder = disk.value_or(path{}),
                                       .disk_bytes = disk_bytes,
                                       .max_array_bytes = max_array_bytes},
                                      persisted};
          },
          "device"_a, "gpu"_a, "host"_a, "disk"_a.none(), "disk_bytes"_a, "persisted"_a.none(),
          "max_array_bytes"_a.none())
      .def(
          "put",
          [](self handle, store_key const& key, nb::handle view,
             std::optional<given_options> const& given, address stream, nb::handle keep) {
            handle.enqueue(view, stream, keep,
                           [&](store& in, array_view const& array, stream_ref cuda_stream) {
                             in.put(key, array, codec_of(given), cuda_stream);
                           });
          },
          "key"_a, "view"_a, "options"_a.none(), "stream"_a, "keep"_a.none())
      .def(
          "read",
          [](self handle, store_key const& key, nb::handle view, bool removes, address stream,
             nb::handle keep) {
            handle.enqueue(view, stream, keep,
                           [&](store& in, mutable_array_view const& out, stream_ref cuda_stream) {
                             removes ? in.take(key, out, cuda_stream)
                                     : in.read(key, out, cuda_stream);
                           });
          },
          "key"_a, "view"_a, "removes"_a, "stream"_a, "keep"_a.none())
      .def(
          "erase", [](self handle, store_key const& key) { handle.get()->erase(key); },
          without_gil{})
      .def(
          "clear", [](self handle) { handle.get()->clear(); }, without_gil{})
      .def(
          "prefetch", [](self handle, store_key const& key) { handle.get()->prefetch(key); },
          without_gil{})
      .def(
          "plan_order",
          [](self handle, std::uint8_t order) {
            handle.get()->plan(static_cast<read_order>(order));
          },
          without_gil{})
      .def(
          "plan_keys",
          [](self handle, std::vector<store_key> const& reads) { handle.get()->plan(reads); },
          without_gil{})
      .def(
          "contains", [](self handle, store_key const& key) { return handle.get()->contains(key); },
          without_gil{})
      .def(
          "describe", [](self handle, store_key const& key) { return handle.get()->describe(key); },
          without_gil{})
      .def(
          "keys", [](self handle) { return handle.get()->keys(); }, without_gil{})
      .def(
          "stats",
          [](self handle) {
            store_stats const s = handle.get()->stats();
            return std::tuple{s.arrays,        s.gpu_bytes,   s.host_bytes,     s.disk_bytes,
                              s.ratio,         s.hits,        s.misses,         s.stalls,
                              s.stall_seconds, s.disk_errors, s.last_disk_error};
          },
          without_gil{})
      .def(
          "flush", [](self handle) { handle.get()->flush(); }, without_gil{})
      .def(
          "persist",
          [](self handle, path const& folder, bool overwrite) {
            handle.get()->persist(folder, overwrite ? if_present::replace : if_present::refuse);
          },
          without_gil{})
      .def("lend_to_xla", &closable_store::lend_to_xla)
      .def("close", &closable_store::close, without_gil{});
}

}  // namespace gapless::python
