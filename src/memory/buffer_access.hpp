// The inside of gapless::buffer.
#pragma once

#include <functional>
#include <utility>

#include "gapless/memory.hpp"

namespace gapless {

struct buffer::block {
  block(stream_ref stream, std::function<void(stream_ref)> release)
      : home{stream}, give_back{std::move(release)} {}
  block(block const&) = delete;
  block& operator=(block const&) = delete;
  ~block() { give_back(home); }

  stream_ref home;  ///< Work on this stream needs no guarding: reuse is ordered after it.
  std::function<void(stream_ref)> give_back;

  /// It is from the pool of the graph that was capturing `home`: see `allocator::has_graph_pool`.
  bool is_in_graph_pool = false;
};

namespace detail {

struct buffer_access {
  /// `give_back` runs when the last copy goes, and must not throw.
  static buffer make(std::span<std::byte> bytes, device where, stream_ref home,
                     std::function<void(stream_ref)> give_back) {
    buffer made;
    made.bytes_ = bytes;
    made.device_ = where;
    made.block_ = std::make_shared<buffer::block>(home, std::move(give_back));
    return made;
  }

  static stream_ref home(buffer const& of) { return of.block_ ? of.block_->home : stream_ref{}; }

  static bool is_in_graph_pool(buffer const& of) {
    return of.block_ && of.block_->is_in_graph_pool;
  }
  static void set_in_graph_pool(buffer const& of) { of.block_->is_in_graph_pool = true; }

  /// Lets go of memory that no work uses any more. By now its home stream may be gone, so if this
  /// is the last copy the memory goes back on `idle`.
  static void release_late(buffer& held, stream_ref idle) {
    if (held.block_.use_count() == 1) held.block_->home = idle;
    held = {};
  }
};

}  // namespace detail
}  // namespace gapless
