// The sending side: memory that is shared once, and lent out a parcel at a time.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "memory/range_heap.hpp"
#include "peer/segment.hpp"

namespace gapless::detail::peer {

/// A `link` is the caller's number for one connection. Any threads may share an outbox, but all
/// parcels must be filled on one stream, so that the reuse of a revoked one follows its last write.
class outbox {
 public:
  /// The pool is left out if the GPU cannot export one.
  outbox(device where, u64 pool_bytes, u64 host_bytes);

  [[nodiscard]] segment_address address() const;

  /// A quarter of the route's memory, so that filling, announcing and reading overlap.
  [[nodiscard]] u64 parcel_bytes(route way) const;

  /// Nothing while there is no room. Never waits.
  [[nodiscard]] std::optional<offer> reserve(u64 link, route way, u64 bytes);
  [[nodiscard]] memory_span memory_of(offer const& parcel) const;

  /// An offer of nothing, which the receiver ends with what it can reach.
  [[nodiscard]] std::optional<offer> probe(u64 link);

  /// The first answer that is not `unanswered` ends the probe.
  [[nodiscard]] reach answer_to(offer const& probe);

  /// How many of a link's parcels are still to be read.
  [[nodiscard]] u64 unread(u64 link);

  /// Takes back all that a link has on offer, for its peer has gone.
  void revoke(u64 link);

  /// On offer, on both routes.
  [[nodiscard]] u64 bytes_in_use();

 private:
  struct loan {
    offer terms;
    u64 link;
  };
  using loans = std::map<u32, loan>;

  [[nodiscard]] memory_span area(route way) const;
  [[nodiscard]] range_heap<std::byte*>& heap(route way) {
    return way == route::ipc ? pool_heap_ : host_heap_;
  }
  [[nodiscard]] offer lend(u64 link, route way, u64 offset, u64 bytes);
  loans::iterator take_back(loans::iterator own);
  void reclaim();

  segment segment_;
  std::shared_ptr<std::byte> pool_;
  u64 pool_bytes_ = 0;

  std::mutex mutex_;
  range_heap<std::byte*> pool_heap_;
  range_heap<std::byte*> host_heap_;
  loans loans_;
  u64 next_serial_ = first_serial;
};

}  // namespace gapless::detail::peer
