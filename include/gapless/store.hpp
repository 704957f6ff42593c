// A store keeps compressed arrays by key, in three tiers: GPU memory, host memory and a disk.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "gapless/descriptor.hpp"
#include "gapless/device.hpp"

namespace gapless {

namespace detail {
class store_state;
}

/// An integer or a string. 7 and "7" are different keys.
using store_key = std::variant<std::int64_t, std::string>;

/// The order in which arrays will be read, relative to the order in which they were put.
enum class read_order : std::uint8_t { unknown = 0, forward = 1, reverse = 2 };

/// What `store::persist` does with a folder that already holds a store.
enum class if_present : std::uint8_t { replace = 0, refuse = 1 };

/// A codec and its options, or `std::nullopt` to store arrays uncompressed.
using store_codec = std::optional<options>;

/// A store's budgets, codec and plan.
struct store_options {
  /// The budget of GPU memory, at least 1 MiB, which is all allocated when the store is created.
  /// 41% of it, up to 1.625 GiB, is working space for encoding and decoding, and the rest holds
  /// frames. A store on the CPU ignores it.
  std::size_t gpu_bytes = 0;

  /// The budget of host memory, which is pinned as it is needed. For a store on the CPU it must be
  /// at least 1 MiB, and includes the working space.
  std::size_t host_bytes = 0;

  /// The folder in which the store makes a private folder for its spill files. If it is empty, the
  /// store has no disk tier.
  std::filesystem::path disk_folder{};
  std::uint64_t disk_bytes = UINT64_MAX;  ///< The spill files' budget, counted in blocks of 4 KiB.

  store_codec codec = options{};
  read_order plan = read_order::unknown;

  /// Makes it an error to give a store on a GPU an array in host memory. With OpenACC or OpenMP
  /// offload, that often means that the host's address was passed in place of the device's.
  bool refuses_host_arrays = false;

  /// The limit that `store::open` applies to each array in the file.
  array_limit max_array_bytes{};
};

/// What a store holds, and how its reads have gone.
struct store_stats {
  std::uint64_t arrays = 0;

  /// The bytes that frames take in each tier. A frame that is still in the working space counts at
  /// its largest possible size.
  std::uint64_t gpu_bytes = 0;
  std::uint64_t host_bytes = 0;
  std::uint64_t disk_bytes = 0;

  /// The compression ratio of the arrays whose frames have been written.
  double ratio = 1;

  /// A read is a hit if the whole array was already on the store's device, and a miss otherwise.
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;

  /// How often, and for how long, a call blocked the host to wait for working space or to read from
  /// disk.
  std::uint64_t stalls = 0;
  double stall_seconds = 0;

  /// The number of failed writes to disk, and the message of the last. Their frames stayed in
  /// memory.
  std::uint64_t disk_errors = 0;
  std::string last_disk_error{};
};

/// Keeps arrays by key, within hard budgets. A worker thread moves their frames between the tiers.
/// It evicts those that will be needed last to a slower tier and, given a plan, prefetches those
/// that will be needed next. Any number of threads and streams may share a store.
///
/// Ordering  `put`, `read` and `take` run after the work already on `stream`. A read also runs
///           after the `put` that stored its array, even on another stream. These calls block the
///           host only while the working space is full or a frame is being read from disk. On a
///           GPU, an array in pageable memory may also block it until the stream reaches the call.
///           A graph cannot capture them.
/// Lifetime  The caller must keep an array valid until `stream` has passed the call. The very next
///           kernel on `stream` may overwrite it.
/// Errors    A missing key throws `errc::missing_key`. A call that throws has changed nothing in
///           the store.
class store {
 public:
  /// Throws `errc::invalid_argument` if the budget on `device` is under 1 MiB, and `errc::io` if it
  /// cannot make its folder for spill files.
  store(device device, store_options const& opts);

  /// Opens a store that `persist` wrote. Its frames stay in that file, outside the budgets, until
  /// they are needed. If the budget is too small to decode one of them, this throws an error that
  /// names a budget which works. That error is `errc::over_budget`, and the others are those of
  /// `file_reader`.
  [[nodiscard]] static store open(std::filesystem::path const& folder, device device,
                                  store_options const& opts);

  store(store&&) noexcept;
  store& operator=(store&&) noexcept;

  /// Waits for the work that uses the store, and removes the spill files.
  ~store();

  /// Stores an array under `key`. Replacing an existing array needs room for both the old and the
  /// new. Throws `errc::over_budget` if every tier is full. The array may have any layout, and may
  /// be larger than the GPU budget.
  void put(store_key const& key, array_view const& array, stream_ref stream);
  void put(store_key const& key, array_view const& array, store_codec const& codec,
           stream_ref stream);

  /// Decodes an array into `out`, which must have the same dtype and shape. If its spill file is
  /// damaged this throws, and other keys are not affected.
  void read(store_key const& key, mutable_array_view const& out, stream_ref stream);

  /// Reads an array and then erases it, as one atomic step. If several threads take the same array,
  /// exactly one gets it.
  void take(store_key const& key, mutable_array_view const& out, stream_ref stream);

  /// Erases one array.
  void erase(store_key const& key);

  /// Erases every array, but keeps the store's memory for reuse. A plan that lists keys starts
  /// again from its beginning.
  void clear();

  /// Starts moving an array to a faster tier, ahead of those that the plan would move. Does not
  /// wait.
  void prefetch(store_key const& key);

  /// Replaces the plan. With `read_order::unknown`, the least recently used array is evicted first.
  void plan(read_order order);

  /// Replaces the plan with a list of keys, in the order in which they will be read. A key may
  /// appear several times, and need not exist yet. The list is copied.
  void plan(std::span<store_key const> reads);

  /// Whether the store has `key`, and the descriptor of its array.
  [[nodiscard]] bool contains(store_key const& key) const;
  [[nodiscard]] descriptor describe(store_key const& key) const;

  /// Returns the keys in the order in which their arrays were put.
  [[nodiscard]] std::vector<store_key> keys() const;

  /// The bytes in each tier, and the counts of hits and stalls. Never waits for the device.
  [[nodiscard]] store_stats stats() const;

  /// Waits for the work that uses the store, and for all moves between tiers. Then throws, once, if
  /// a write to disk has failed. That error is `errc::io`.
  void flush();

  /// Waits for the frames, and writes all the arrays into a file in `folder`. The file appears
  /// complete or not at all. Throws `errc::io` if it cannot be written.
  void persist(std::filesystem::path const& folder) const;

  /// The same, with a choice. A refusal throws `errc::io`. If several processes persist into one
  /// folder at once under `if_present::refuse`, exactly one succeeds.
  void persist(std::filesystem::path const& folder, if_present existing) const;

 private:
  std::unique_ptr<detail::store_state> state_;
};

}  // namespace gapless
