// The implementation of `gapless::store`: its arrays by key, and the calls on them.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "gapless/store.hpp"
#include "store/archive.hpp"
#include "store/slab_runner.hpp"

namespace gapless::detail {

/// gapless/store.hpp documents the calls. The placement engine's lock guards every member here.
class store_state {
 public:
  store_state(device device, store_options const& opts);
  store_state(store_state const&) = delete;
  store_state& operator=(store_state const&) = delete;
  ~store_state();

  [[nodiscard]] bool is_ours() const noexcept { return engine_.is_ours(); }
  [[nodiscard]] store_codec const& codec() const { return opts_.codec; }

  void put(store_key const& key, array_view const& view, store_codec const& codec_opts,
           stream_ref stream);
  void read(store_key const& key, mutable_array_view const& out, stream_ref stream, bool removes);
  void erase(store_key const& key);
  void clear();
  void prefetch(store_key const& key);
  void plan(read_order order);
  void plan(std::span<store_key const> reads);
  [[nodiscard]] bool contains(store_key const& key);
  [[nodiscard]] descriptor describe(store_key const& key);
  [[nodiscard]] std::vector<store_key> keys();
  [[nodiscard]] store_stats stats();
  void flush();
  void persist(std::filesystem::path const& folder, if_present existing);

  /// Adds the arrays of a persisted store, whose frames stay in its file.
  void adopt(std::span<archived_array const> arrays);

 private:
  using held_lock = placement_engine::held_lock;

  struct entry;
  struct call_scope;
  struct read_scope;

  /// Waits until no other call is taking `key`. A take may still fail and leave its array, so only
  /// its end shows whether the key exists.
  void wait_for_takers(held_lock& lock, store_key const& key);

  /// Throws unless each frame and its decoder's scratch fit the inbound area. The budget that the
  /// error names also has room for the copy that a strided or pageable output takes.
  void require_readable(std::span<archived_array const> arrays) const;

  slab_codec coder_for(char const* operation, stored_array const& array,
                       checked_array const& values, stream_ref stream);

  static std::vector<frame_snapshot> snapshot(entry const& stored);
  [[nodiscard]] std::shared_ptr<entry> const& find(store_key const& key) const;
  [[nodiscard]] std::vector<store_key> keys_in_order() const;
  void prioritise(store_key const& key, entry const& stored);
  void apply_plan();
  void insert(store_key const& key, std::shared_ptr<entry> const& stored);
  void drop(entry const& stored) noexcept;
  void remove(std::map<store_key, std::shared_ptr<entry>>::iterator found);

  backend& backend_;
  store_options opts_;
  placement_engine engine_;
  slab_runner runner_;
  schedule plan_;
  std::map<store_key, std::shared_ptr<entry>> entries_;
  i64 now_ = 0;
  u64 hits_ = 0;
  u64 misses_ = 0;
};

}  // namespace gapless::detail
