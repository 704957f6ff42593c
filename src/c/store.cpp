#include "gapless/store.hpp"

#include <cstring>

#include "api/backend.hpp"
#include "core/fail.hpp"
#include "gapless/gapless.h"

#if GAPLESS_WITH_CUDA
#include "core/cuda.hpp"
#endif

using namespace gapless;
using detail::fail;

struct gapless_store {
  store own;
  device where;
  bool is_blocking;
};

namespace {

static_assert(GAPLESS_MISSING_KEY == static_cast<int>(errc::missing_key) &&
              GAPLESS_WAVELET == static_cast<int>(codec::wavelet) &&
              GAPLESS_COMPLEX128 == static_cast<int>(dtype::complex128) &&
              GAPLESS_REVERSE == static_cast<int>(read_order::reverse));

thread_local char last_error[1024];

template <class Body>
int guarded(Body const& body) noexcept {
  auto const failed = [](int code, char const* message) {
    std::strncpy(last_error, message, sizeof last_error - 1);
    return code;
  };
  try {
    body();
    return GAPLESS_OK;
  } catch (error const& problem) {
    return failed(static_cast<int>(problem.code()), problem.what());
  } catch (std::bad_alloc const&) {
    return failed(GAPLESS_OUT_OF_MEMORY, "the host is out of memory");
  } catch (std::exception const& problem) {
    return failed(GAPLESS_INTERNAL, problem.what());
  }
}

template <class T>
T* given(T* pointer, char const* role) {
  if (pointer == nullptr) fail(errc::invalid_argument, role, " is a null pointer");
  return pointer;
}

/// A caller built against a later release has fields that this one does not know.
template <class T>
T& sized(T* pointer, char const* role) {
  if (given(pointer, role)->size != sizeof(T)) {
    fail(errc::invalid_argument, role, " has size ", pointer->size,
         "; set it to its sizeof, which in this release is ", sizeof(T));
  }
  return *pointer;
}

template <class Enum>
Enum numbered(std::int64_t number, char const* role) {
  if (number < 0 || number > 255)
    fail(errc::invalid_argument, "there is no ", role, " number ", number);
  return static_cast<Enum>(number);
}

store_codec codec_from(gapless_options const& given) {
  if (given.flags > (GAPLESS_ABS_ERROR | GAPLESS_REL_ERROR | GAPLESS_HAS_FILL))
    fail(errc::invalid_argument, "the codec has unknown flags");
  bool const has_bound = (given.flags & (GAPLESS_ABS_ERROR | GAPLESS_REL_ERROR)) != 0;
  if (!has_bound && given.bound != 0)
    fail(errc::invalid_argument,
         "a bound needs GAPLESS_ABS_ERROR or GAPLESS_REL_ERROR in the flags");
  if (given.codec == GAPLESS_RAW) {
    if (given.flags != 0) fail(errc::invalid_argument, "GAPLESS_RAW takes no bound or fill value");
    return std::nullopt;
  }
  options how{has_bound ? codec::cosine : codec::lossless};
  if (given.codec != GAPLESS_DEFAULT_CODEC) how.codec = numbered<codec>(given.codec, "codec");
  if ((given.flags & GAPLESS_ABS_ERROR) != 0) how.abs_error = given.bound;
  if ((given.flags & GAPLESS_REL_ERROR) != 0) how.rel_error = given.bound;
  if ((given.flags & GAPLESS_HAS_FILL) != 0) how.fill_value = given.fill_value;
  return how;
}

store_key key_from(gapless_key key) {
  return key.name != nullptr ? store_key{key.name} : store_key{key.number};
}

mutable_array_view view_from(gapless_array const* pointer) {
  gapless_array const& array = *given(pointer, "the array");
  auto const rank = numbered<std::size_t>(array.rank, "rank");
  if (rank != 0) given(array.shape, "the shape");
  return {array.data,
          numbered<dtype>(array.dtype, "dtype"),
          shape{std::span{array.shape, rank}},
          {array.strides, array.strides == nullptr ? 0 : rank}};
}

template <class Make>
int make_store(gapless_store_options const* pointer, gapless_store** made, Make const& make) {
  return guarded([&] {
    *given(made, "the result") = nullptr;
    gapless_store_options const& setup = sized(pointer, "the options struct");
    if (setup.flags > (GAPLESS_BLOCKING | GAPLESS_REFUSE_HOST_POINTERS))
      fail(errc::invalid_argument, "the store has unknown flags");
    device const where = setup.device == GAPLESS_CPU ? device::cpu() : device::cuda(setup.device);
    store_options const own{setup.gpu_bytes,
                            setup.host_bytes,
                            setup.disk_folder == nullptr ? "" : setup.disk_folder,
                            setup.disk_bytes == 0 ? UINT64_MAX : setup.disk_bytes,
                            codec_from(setup.codec),
                            numbered<read_order>(setup.plan, "plan"),
                            (setup.flags & GAPLESS_REFUSE_HOST_POINTERS) != 0};
    *made = new gapless_store{make(where, own), where, (setup.flags & GAPLESS_BLOCKING) != 0};
  });
}

template <class Body>
int with_store(gapless_store* handle, Body const& body) {
  return guarded([&] { body(given(handle, "the store")->own); });
}

template <class Body>
int on_stream(gapless_store* handle, void* stream_handle, Body const& body) {
  return with_store(handle, [&](store& own) {
    stream_ref const stream{static_cast<CUstream_st*>(stream_handle)};
#if GAPLESS_WITH_CUDA
    if (handle->is_blocking && handle->where.is_cuda()) {
      detail::device_scope const on_device{handle->where.ordinal()};
      detail::check_cuda(cudaDeviceSynchronize(), "waiting for the caller's work");
    }
#endif
    body(own, stream);
    if (handle->is_blocking) context{handle->where}.check(stream);
  });
}

}  // namespace

char const* gapless_last_error() { return last_error; }

int gapless_gpu_count() {
  int count = 0;
  guarded([&] { count = gpu_count(); });
  return count;
}

int gapless_store_create(gapless_store_options const* options, gapless_store** made) {
  return make_store(options, made,
                    [](device where, store_options const& setup) { return store{where, setup}; });
}

int gapless_store_open(char const* folder, gapless_store_options const* options,
                       gapless_store** made) {
  return make_store(options, made, [&](device where, store_options const& setup) {
    return store::open(given(folder, "the folder"), where, setup);
  });
}

void gapless_store_destroy(gapless_store* store) { delete store; }

int gapless_store_put(gapless_store* store, gapless_key key, gapless_array const* array,
                      gapless_options const* codec, void* stream) {
  return on_stream(store, stream, [&](auto& own, stream_ref on) {
    codec == nullptr ? own.put(key_from(key), view_from(array), on)
                     : own.put(key_from(key), view_from(array), codec_from(*codec), on);
  });
}

int gapless_store_read(gapless_store* store, gapless_key key, gapless_array const* out,
                       void* stream) {
  return on_stream(store, stream,
                   [&](auto& own, stream_ref on) { own.read(key_from(key), view_from(out), on); });
}

int gapless_store_take(gapless_store* store, gapless_key key, gapless_array const* out,
                       void* stream) {
  if (store != nullptr && store->is_blocking) {  // the wait may fail, and then the key must stay
    int const code = gapless_store_read(store, key, out, stream);
    return code != GAPLESS_OK ? code : gapless_store_erase(store, key);
  }
  return on_stream(store, stream,
                   [&](auto& own, stream_ref on) { own.take(key_from(key), view_from(out), on); });
}

int gapless_store_contains(gapless_store* store, gapless_key key, int* found) {
  return with_store(
      store, [&](auto& own) { *given(found, "the result") = own.contains(key_from(key)) ? 1 : 0; });
}

int gapless_store_erase(gapless_store* store, gapless_key key) {
  return with_store(store, [&](auto& own) { own.erase(key_from(key)); });
}

int gapless_store_clear(gapless_store* store) {
  return with_store(store, [](auto& own) { own.clear(); });
}

int gapless_store_prefetch(gapless_store* store, gapless_key key) {
  return with_store(store, [&](auto& own) { own.prefetch(key_from(key)); });
}

int gapless_store_plan(gapless_store* store, int plan) {
  return with_store(store, [&](auto& own) { own.plan(numbered<read_order>(plan, "plan")); });
}

int gapless_store_plan_keys(gapless_store* store, gapless_key const* reads, uint64_t count) {
  return with_store(store, [&](auto& own) {
    std::vector<store_key> keys;
    keys.reserve(count);
    for (uint64_t i = 0; i < count; ++i)
      keys.push_back(key_from(given(reads, "the list of keys")[i]));
    own.plan(keys);
  });
}

int gapless_store_get_stats(gapless_store* store, gapless_store_stats* stats) {
  return with_store(store, [&](auto& own) {
    store_stats const now = own.stats();
    sized(stats, "the stats struct") = {
        sizeof *stats, now.arrays, now.gpu_bytes, now.host_bytes,    now.disk_bytes, now.ratio,
        now.hits,      now.misses, now.stalls,    now.stall_seconds, now.disk_errors};
  });
}

int gapless_store_flush(gapless_store* store) {
  return with_store(store, [](auto& own) { own.flush(); });
}

int gapless_store_persist(gapless_store* store, char const* folder) {
  return with_store(store, [&](auto& own) { own.persist(given(folder, "the folder")); });
}
