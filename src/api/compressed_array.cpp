#include "gapless/compressed_array.hpp"

#include <cmath>
#include <tuple>
#include <utility>

#include "api/frame_state.hpp"

namespace gapless {

compressed_array::compressed_array(gapless::descriptor const& desc, buffer storage) {
  detail::stream_tracker* const tracker = detail::backend::of(storage.device()).tracker();
  state_ = std::make_shared<detail::frame_state>(desc, std::move(storage), tracker);
}

descriptor const& compressed_array::descriptor() const noexcept { return state_->desc(); }

device compressed_array::device() const noexcept { return state_->back_end().device(); }

std::span<std::byte const> compressed_array::frame() const noexcept { return state_->bytes(); }

bool compressed_array::ready() const { return state_->ready(); }

std::uint64_t compressed_array::wait_for_size() const { return state_->wait_for_size(); }

double compressed_array::wait_for_bound() const {
  options const& opts = descriptor().options;
  if (opts.pointwise_error > 0) return HUGE_VAL;
  if (!opts.rel_error) return opts.abs_error.value_or(state_->inherited_bound);
  std::ignore = wait_for_size();
  double bound = 0;
  state_->back_end().copy_out(&bound, &frame()[detail::header_bytes_of(descriptor())],
                              sizeof bound);
  return bound;
}

bool compressed_array::is_trusted() const noexcept { return state_->is_trusted; }

void compressed_array::trust() const noexcept { state_->is_trusted = true; }

void compressed_array::wait() const { state_->wait(); }

std::vector<std::byte> compressed_array::to_bytes() const {
  std::vector<std::byte> bytes(wait_for_size());
  state_->back_end().copy_out(bytes.data(), frame().data(), bytes.size());
  return bytes;
}

}  // namespace gapless
