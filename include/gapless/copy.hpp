// Moving bytes between any kinds of memory, by the fastest route, with no set-up.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "gapless/device.hpp"
#include "gapless/memory_span.hpp"

namespace gapless {

namespace detail {
class stream_event;
}

/// A way of carrying out a copy.
enum class route : std::uint8_t {
  engine = 1,   ///< cudaMemcpyAsync.
  batch = 2,    ///< cudaMemcpyBatchAsync.
  gather = 3,   ///< One kernel for many copies.
  staging = 4,  ///< Pageable memory, moved through pinned memory by threads.
  peer = 5,     ///< From one GPU to another.
  host = 6,     ///< memcpy, where there is no GPU.
};

/// The enumerator's own spelling, such as "staging".
[[nodiscard]] std::string_view name_of(route route_id);

/// The counts and sizes at which `copy` changes from one route to another. The defaults were
/// measured on an H100 by bench/copy.cu.
struct copy_thresholds {
  /// In a batch of at least this many copies, the small ones share one gather kernel.
  std::size_t gather_count = 3;

  /// The largest copies that count as small, with and without pinned memory on one side. Larger
  /// ones would occupy the multiprocessors for too long.
  std::size_t gather_host_bytes = std::size_t{128} << 10;
  std::size_t gather_device_bytes = std::size_t{4} << 20;

  /// If a batch has at least this many larger copies, they go through cudaMemcpyBatchAsync.
  std::size_t batch_count = 4;

  /// If its stream is idle, a single copy of up to this size from a GPU to pageable memory finishes
  /// within the call.
  std::size_t immediate_bytes = std::size_t{4} << 20;

  /// The most pinned memory that the staging buffers of the whole process may take. It must be at
  /// least 32 MiB.
  std::size_t staging_bytes = std::size_t{512} << 20;

  /// The most threads that one staged copy uses. It never uses more threads than there are cores.
  std::size_t staging_threads = 12;
};

/// The thresholds are shared by every thread of the process. Setting `staging_bytes` under 32 MiB,
/// or no staging threads, throws `errc::invalid_argument`.
[[nodiscard]] copy_thresholds get_copy_thresholds();
void set_copy_thresholds(copy_thresholds const& thresholds);

/// All that the choice of a route depends on.
struct copy_facts {
  memory_kind to = memory_kind::device;
  memory_kind from = memory_kind::device;
  std::size_t bytes = 0;
  std::size_t count = 1;   ///< The number of copies in the batch.
  bool is_remote = false;  ///< The copy touches a GPU other than the stream's.
  bool is_captured = false;
};

/// Returns the route for one copy, and needs no GPU. If a batch has `batch_count` or more copies
/// for which this returns `engine`, they take the `batch` route instead.
[[nodiscard]] route choose_route(copy_facts const& facts,
                                 copy_thresholds const& thresholds) noexcept;

/// The settings of one call of `copy` or `copy_many`.
struct copy_options {
  /// Forces a route. The call throws if that route cannot carry out the copy.
  std::optional<gapless::route> route{};

  /// Makes the call throw if a destination overlaps any other span of the batch. The check has to
  /// sort the spans.
  bool check_overlap = false;

  /// If false, the call records no event, which saves host time on a small copy. The ticket that it
  /// returns then says nothing about the copy.
  bool ticket = true;
};

/// Where a call was made, for its error messages.
struct call_site {
  explicit call_site(char const* file_name = __builtin_FILE(),
                     int line_number = __builtin_LINE()) noexcept
      : file{file_name}, line{line_number} {}

  char const* file;
  int line;
};

/// A handle on the completion of a copy. It may be ignored or destroyed at any time.
class ticket {
 public:
  /// Makes a ticket that is ready already.
  ticket() noexcept = default;
  explicit ticket(std::shared_ptr<detail::stream_event> event) noexcept
      : event_{std::move(event)} {}

  /// Whether the copy has finished. Does not wait, and is always false for a captured copy.
  [[nodiscard]] bool ready() const;

  /// Waits for the copy, and for nothing later. Throws if CUDA has failed, or if a graph captured
  /// the copy.
  void wait() const;

 private:
  std::shared_ptr<detail::stream_event> event_;
};

/// Enqueues a copy between two spans of equal size, in any kinds of memory and at any alignment.
///
/// Ordering   The copy runs after the work already on `stream`, and may be captured into a graph.
///            The call does not wait for that work, unless it involves pageable memory and the
///            staging budget is spent. The first copy on a GPU loads a kernel, which waits for the
///            device. Creating a `context` beforehand loads that kernel too.
/// No stream  With `{}` as the stream, a copy within host memory has finished when the call
///            returns, whether or not the machine has a GPU. It first waits for the default
///            stream's earlier work. To enqueue it on that stream instead, pass `cudaStreamLegacy`.
/// Lifetime   A pageable source may be reused as soon as the call returns, except under capture,
///            where each replay reads it. The caller must keep all other memory valid until
///            `stream` has passed the call.
/// Result     The destination holds the bytes once `stream` has passed the call, however the caller
///            waits for that. A later `copy` that is ordered after this one may use the destination
///            as its source without waiting.
/// Errors     Unequal sizes and overlapping spans throw before anything is enqueued. The message
///            names the caller's file and line.
ticket copy(memory_span to, const_memory_span from, stream_ref stream,
            copy_options const& opts = {}, call_site caller = call_site{});

/// Copies from[i] to to[i] for each i, with the same promises as `copy`. The copies run in any
/// order, and the small ones share one kernel launch. The two lists are read before the call
/// returns.
ticket copy_many(std::span<memory_span const> to, std::span<const_memory_span const> from,
                 stream_ref stream, copy_options const& opts = {}, call_site caller = call_site{});

}  // namespace gapless
