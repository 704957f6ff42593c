// The calls that a program compiled by JAX makes. They run on XLA's threads and stream, without the
// GIL. gapless/jax.py says what each operand and attribute is.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <deque>
#include <mutex>

#include "api/backend.hpp"
#include "codec/registry.hpp"
#include "common.hpp"
#include "core/fail.hpp"
#include "xla_call.hpp"

namespace gapless::python {
namespace {

using detail::fail;

descriptor descriptor_of(xla::call const& call) {
  auto const words = call.words("descriptor");
  return detail::parse_descriptor(
      {reinterpret_cast<std::uint8_t const*>(words.data()), words.size_bytes()});
}

mutable_array_view view_of(xla::operand const& array, descriptor const& desc) {
  return {array.data, desc.dtype, desc.shape};
}

std::span<std::byte> bytes_of(xla::operand const& frame) {
  return {frame.data, static_cast<std::size_t>(frame.extents.front())};
}

context context_of(xla::call const& call) {
  device const where = call.device();
  return context_on(where.is_cuda() ? where.ordinal() : -1);
}

void compress_for_xla(xla::call const& call) {
  descriptor const desc = descriptor_of(call);
  context_of(call).compress(view_of(call.input(0), desc), desc.options, {bytes_of(call.output(0))},
                            call.stream());
}

void decompress_for_xla(xla::call const& call) {
  descriptor const desc = descriptor_of(call);
  context_of(call).decompress({bytes_of(call.input(0)), desc}, view_of(call.output(0), desc),
                              call.stream());
}

/// A compiled program names a store by a number, and may outlive it.
struct lent_store {
  std::weak_ptr<store> open;
  device where;

  /// The number of arrays that have been pushed and not popped.
  std::int64_t depth = 0;
  std::mutex depth_mutex{};
};

struct shared_with_xla {
  std::mutex mutex;
  std::deque<lent_store> stores;
  std::array<std::atomic<address>, 256> streams{};

  /// XLA's threads may still run while the process ends, so it is never destroyed.
  static shared_with_xla& get() {
    static auto* const shared = new shared_with_xla;
    return *shared;
  }
};

void note_stream(xla::call const& call) {
  shared_with_xla::get().streams.at(call.device().ordinal()) = handle_of(call.stream());
}

/// A store, held open for one call.
class store_call {
 public:
  explicit store_call(xla::call const& call)
      : call_{call}, lent_{find(call.number("store").value_or(-1))}, open_{lent_.open.lock()} {
    if (open_ == nullptr) fail(errc::invalid_argument, "the store is closed");
    if (lent_.where != call.device()) {
      fail(errc::invalid_argument, "the store is on ", to_string(lent_.where),
           " but JAX runs this call on ", to_string(call.device()));
    }
  }

  void put() const {
    descriptor const desc = descriptor_of(call_);
    std::optional<store_key> const key = given_key(1);
    std::scoped_lock const lock{lent_.depth_mutex};
    open_->put(key.value_or(stack_key(lent_.depth)), view_of(call_.input(0), desc),
               call_.number("is_raw") == 1 ? std::nullopt : store_codec{desc.options},
               call_.stream());
    if (!key) ++lent_.depth;
  }

  void read() const {
    std::optional<store_key> const given = given_key(0);
    std::scoped_lock const lock{lent_.depth_mutex};
    store_key const key = given.value_or(stack_key(lent_.depth - 1));
    if (!given && !open_->contains(key))
      fail(errc::missing_key, "the store has no pushed array left to pop");
    mutable_array_view const out = view_of(call_.output(0), descriptor_of(call_));
    call_.number("removes") == 1 ? open_->take(key, out, call_.stream())
                                 : open_->read(key, out, call_.stream());
    if (!given) --lent_.depth;
  }

 private:
  static lent_store& find(std::int64_t number) {
    shared_with_xla& shared = shared_with_xla::get();
    std::scoped_lock const lock{shared.mutex};
    return shared.stores.at(number);
  }

  static store_key stack_key(std::int64_t place) { return "pushed " + std::to_string(place); }

  /// Nothing for a push or a pop. A key that the program computes is the operand at `index`, and
  /// on a GPU the host must wait for it.
  [[nodiscard]] std::optional<store_key> given_key(std::size_t index) const {
    if (auto const name = call_.text("name")) return std::string{*name};
    if (auto const number = call_.number("number")) return *number;
    std::optional<std::int64_t> const key_bytes = call_.number("key_bytes");
    if (!key_bytes) return std::nullopt;
    context_of(call_).check(call_.stream());
    auto const fetched = [&]<class Key>(Key key) -> std::int64_t {
      detail::backend::of(lent_.where).copy_out(&key, call_.input(index).data, sizeof key);
      return key;
    };
    return *key_bytes == 4 ? fetched(std::int32_t{}) : fetched(std::int64_t{});
  }

  xla::call const& call_;
  lent_store& lent_;
  std::shared_ptr<store> open_;
};

void put_for_xla(xla::call const& call) { store_call{call}.put(); }
void read_for_xla(xla::call const& call) { store_call{call}.read(); }

template <xla::body& Work>
nb::tuple on_cpu_and_gpu() {
  return nb::make_tuple(nb::capsule{reinterpret_cast<void*>(&xla::handler<Work, false>)},
                        nb::capsule{reinterpret_cast<void*>(&xla::handler<Work, true>)});
}

}  // namespace

std::size_t lend_to_xla(std::shared_ptr<store> const& open, device where) {
  shared_with_xla& shared = shared_with_xla::get();
  std::scoped_lock const lock{shared.mutex};
  shared.stores.emplace_back(open, where);
  return shared.stores.size() - 1;
}

void bind_xla(nb::module_& module) {
  module.def("xla_handlers", [] {
    nb::dict handlers;
    handlers["gapless_compress"] = on_cpu_and_gpu<compress_for_xla>();
    handlers["gapless_decompress"] = on_cpu_and_gpu<decompress_for_xla>();
    handlers["gapless_put"] = on_cpu_and_gpu<put_for_xla>();
    handlers["gapless_read"] = on_cpu_and_gpu<read_for_xla>();
    handlers["gapless_note_stream"] = on_cpu_and_gpu<note_stream>();
    return handlers;
  });
  module.def("noted_xla_stream",
             [](std::size_t ordinal) { return shared_with_xla::get().streams.at(ordinal).load(); });
  module.def("descriptor_words", [](descriptor const& desc) {
    detail::stored_descriptor const stored = detail::store_descriptor(desc);
    return std::vector<std::uint64_t>(stored.words, stored.words + stored.count);
  });
}

}  // namespace gapless::python
