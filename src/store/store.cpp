#include "gapless/store.hpp"

#include <tuple>
#include <utility>

#include "store/archive.hpp"
#include "store/store_state.hpp"

namespace gapless {

store::store(device device, store_options const& opts)
    : state_{std::make_unique<detail::store_state>(device, opts)} {}

store store::open(std::filesystem::path const& folder, device device, store_options const& opts) {
  std::vector<detail::archived_array> const arrays =
      detail::read_archive(folder, opts.max_array_bytes);
  store opened{device, opts};
  opened.state_->adopt(arrays);
  return opened;
}

store::store(store&&) noexcept = default;

store& store::operator=(store&& other) noexcept {
  store taken{std::move(other)};
  state_.swap(taken.state_);
  return *this;
}

store::~store() {
  if (state_ != nullptr && !state_->is_ours()) std::ignore = state_.release();
}

void store::put(store_key const& key, array_view const& array, stream_ref stream) {
  state_->put(key, array, state_->codec(), stream);
}

void store::put(store_key const& key, array_view const& array, store_codec const& codec,
                stream_ref stream) {
  state_->put(key, array, codec, stream);
}

void store::read(store_key const& key, mutable_array_view const& out, stream_ref stream) {
  state_->read(key, out, stream, false);
}

void store::take(store_key const& key, mutable_array_view const& out, stream_ref stream) {
  state_->read(key, out, stream, true);
}

void store::erase(store_key const& key) { state_->erase(key); }

void store::clear() { state_->clear(); }

void store::prefetch(store_key const& key) { state_->prefetch(key); }

void store::plan(read_order order) { state_->plan(order); }

void store::plan(std::span<store_key const> reads) { state_->plan(reads); }

bool store::contains(store_key const& key) const { return state_->contains(key); }

descriptor store::describe(store_key const& key) const { return state_->describe(key); }

std::vector<store_key> store::keys() const { return state_->keys(); }

store_stats store::stats() const { return state_->stats(); }

void store::flush() { state_->flush(); }

void store::persist(std::filesystem::path const& folder) const {
  persist(folder, if_present::replace);
}

void store::persist(std::filesystem::path const& folder, if_present existing) const {
  state_->persist(folder, existing);
}

}  // namespace gapless
