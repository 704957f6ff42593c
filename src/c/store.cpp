#include <mutex>

#include "c/arguments.hpp"
#include "gapless/context.hpp"

using namespace gapless;
using namespace detail::c;
using detail::fail;

struct gapless_store {
  store inner;
  device target;
  bool is_blocking;

  /// A blocking take reads, waits and then erases. No put may come between those.
  std::mutex blocking_mutex{};
};

namespace {

// The sizes of the structs in release 0.1.0.
constexpr std::size_t first_options_bytes = offsetof(gapless_store_options, plan) + 8;
constexpr std::size_t first_stats_bytes = offsetof(gapless_store_stats, disk_errors) + 8;

store_key key_from(gapless_key key) {
  return key.name != nullptr ? store_key{key.name} : store_key{key.number};
}

template <class Make>
int make_store(gapless_store_options const* pointer, gapless_store** made, Make const& make) {
  return guarded([&] {
    *given(made, "the result") = nullptr;
    gapless_store_options const setup =
        read_sized(pointer, first_options_bytes, "the options struct");
    constexpr uint32_t known =
        GAPLESS_BLOCKING | GAPLESS_REFUSE_HOST_POINTERS | GAPLESS_NO_ARRAY_LIMIT;
    if ((setup.flags & ~known) != 0) fail(errc::invalid_argument, "the store has unknown flags");
    device const target = device_from(setup.device);
    store_options const converted{
        setup.gpu_bytes,
        setup.host_bytes,
        setup.disk_folder == nullptr ? "" : setup.disk_folder,
        setup.disk_bytes == 0 ? UINT64_MAX : setup.disk_bytes,
        codec_from(setup.codec),
        numbered<read_order>(setup.plan, "plan"),
        (setup.flags & GAPLESS_REFUSE_HOST_POINTERS) != 0,
        (setup.flags & GAPLESS_NO_ARRAY_LIMIT) != 0 ? array_limit{UINT64_MAX} : array_limit{}};
    *made =
        new gapless_store{make(target, converted), target, (setup.flags & GAPLESS_BLOCKING) != 0};
  });
}

template <class Body>
int with_store(gapless_store* handle, Body const& body) {
  return guarded([&] { body(given(handle, "the store")->inner); });
}

/// Runs body(store, stream), and for a blocking store waits and then runs after(store).
template <class Body, class After>
int on_stream(gapless_store* handle, void* stream_handle, Body const& body, After const& after) {
  return with_store(handle, [&](store& inner) {
    stream_ref const stream{static_cast<CUstream_st*>(stream_handle)};
    if (!handle->is_blocking) return body(inner, stream);
    std::scoped_lock const lock{handle->blocking_mutex};
    await_device(handle->target);
    body(inner, stream);
    context{handle->target}.check(stream);
    after(inner);
  });
}

template <class Body>
int on_stream(gapless_store* handle, void* stream_handle, Body const& body) {
  return on_stream(handle, stream_handle, body, [](store&) {});
}

}  // namespace

int gapless_store_create(gapless_store_options const* options, gapless_store** made) {
  return make_store(options, made,
                    [](device target, store_options const& setup) { return store{target, setup}; });
}

int gapless_store_open(char const* folder, gapless_store_options const* options,
                       gapless_store** made) {
  return make_store(options, made, [&](device target, store_options const& setup) {
    return store::open(given(folder, "the folder"), target, setup);
  });
}

void gapless_store_destroy(gapless_store* store) { delete store; }

int gapless_store_put(gapless_store* store, gapless_key key, gapless_array const* array,
                      gapless_options const* codec, void* stream) {
  return on_stream(store, stream, [&](auto& inner, stream_ref on) {
    codec == nullptr ? inner.put(key_from(key), view_from(array), on)
                     : inner.put(key_from(key), view_from(array), codec_from(*codec), on);
  });
}

int gapless_store_read(gapless_store* store, gapless_key key, gapless_array const* out,
                       void* stream) {
  return on_stream(store, stream, [&](auto& inner, stream_ref on) {
    inner.read(key_from(key), view_from(out), on);
  });
}

int gapless_store_take(gapless_store* store, gapless_key key, gapless_array const* out,
                       void* stream) {
  auto const decode = [&](auto& inner, stream_ref on) {
    store->is_blocking  // the wait may fail, and then the key must stay
        ? inner.read(key_from(key), view_from(out), on)
        : inner.take(key_from(key), view_from(out), on);
  };
  return on_stream(store, stream, decode, [&](auto& inner) { inner.erase(key_from(key)); });
}

int gapless_store_contains(gapless_store* store, gapless_key key, int* found) {
  return with_store(store, [&](auto& inner) {
    *given(found, "the result") = inner.contains(key_from(key)) ? 1 : 0;
  });
}

int gapless_store_erase(gapless_store* store, gapless_key key) {
  return with_store(store, [&](auto& inner) { inner.erase(key_from(key)); });
}

int gapless_store_clear(gapless_store* store) {
  return with_store(store, [](auto& inner) { inner.clear(); });
}

int gapless_store_prefetch(gapless_store* store, gapless_key key) {
  return with_store(store, [&](auto& inner) { inner.prefetch(key_from(key)); });
}

int gapless_store_plan(gapless_store* store, int plan) {
  return with_store(store, [&](auto& inner) { inner.plan(numbered<read_order>(plan, "plan")); });
}

int gapless_store_plan_keys(gapless_store* store, gapless_key const* reads, uint64_t count) {
  return with_store(store, [&](auto& inner) {
    std::vector<store_key> keys;
    keys.reserve(count);
    for (uint64_t i = 0; i < count; ++i)
      keys.push_back(key_from(given(reads, "the list of keys")[i]));
    inner.plan(keys);
  });
}

int gapless_store_get_stats(gapless_store* store, gapless_store_stats* stats) {
  return with_store(store, [&](auto& inner) {
    store_stats const now = inner.stats();
    write_sized(stats, first_stats_bytes,
                {0, now.arrays, now.gpu_bytes, now.host_bytes, now.disk_bytes, now.ratio, now.hits,
                 now.misses, now.stalls, now.stall_seconds, now.disk_errors},
                "the stats struct");
  });
}

int gapless_store_flush(gapless_store* store) {
  return with_store(store, [](auto& inner) { inner.flush(); });
}

int gapless_store_persist(gapless_store* store, char const* folder) {
  return with_store(store, [&](auto& inner) { inner.persist(given(folder, "the folder")); });
}

int gapless_store_persist_new(gapless_store* store, char const* folder) {
  return with_store(
      store, [&](auto& inner) { inner.persist(given(folder, "the folder"), if_present::refuse); });
}
