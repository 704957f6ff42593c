#include "c/arguments.hpp"

#include <algorithm>
#include <cstring>

#include "codec/fill_values.hpp"
#include "codec/registry.hpp"
#include "gapless/threads.hpp"
#include "gapless/version.hpp"

#if GAPLESS_WITH_CUDA
#include "core/cuda.hpp"
#endif

namespace gapless::detail::c {
namespace {

static_assert(GAPLESS_REFERENCE_MISMATCH == static_cast<int>(errc::reference_mismatch) &&
              GAPLESS_COMPLEX128 == static_cast<int>(dtype::complex128) &&
              GAPLESS_REVERSE == static_cast<int>(read_order::reverse) &&
              GAPLESS_MAX_RANK == shape::max_rank && GAPLESS_MAX_FILL_VALUES == max_fill_values);

/// The fill values after the first are in the reserved words, and these flags count them.
constexpr u32 more_fills_shift = 8;
constexpr u32 more_fills_flags = (max_fill_values - 1) << more_fills_shift;

u32 more_fills_in(gapless_options const& given) {
  return (given.flags & more_fills_flags) >> more_fills_shift;
}

thread_local char last_error[1024];

}  // namespace

int failed(int code, char const* message) noexcept {
  std::strncpy(last_error, message, sizeof last_error - 1);
  return code;
}

std::vector<double> fill_values_in(gapless_options const& given) {
  if ((given.flags & GAPLESS_HAS_FILL) == 0) return {};
  std::vector<double> values(1 + more_fills_in(given), given.fill_value);
  std::memcpy(values.data() + 1, given.reserved, sizeof(double) * more_fills_in(given));
  return values;
}

void add_fill_value(gapless_options& given, double value) {
  std::vector<double> values = fill_values_in(given);
  values.push_back(value);
  options checked;
  set_fill_values(checked, values);
  auto const more = static_cast<u32>(values.size() - 1);
  given.flags = (given.flags & ~more_fills_flags) | GAPLESS_HAS_FILL | more << more_fills_shift;
  given.fill_value = values.front();
  std::memcpy(given.reserved, values.data() + 1, sizeof(double) * more);
}

store_codec codec_from(gapless_options const& given) {
  if ((given.flags & ~(more_fills_flags | bound_flags | GAPLESS_HAS_FILL)) != 0)
    fail(errc::invalid_argument, "the codec has unknown flags");
  std::vector<double> const fill_values = fill_values_in(given);
  auto const unused =
      std::span{given.reserved}.subspan(max<std::size_t>(fill_values.size(), 1) - 1);
  if (std::ranges::count(unused, 0) != std::ssize(unused))
    fail(errc::invalid_argument, "the options' reserved words are not zero");
  bool const has_bound = (given.flags & bound_flags) != 0;
  if (!has_bound && given.bound != 0)
    fail(errc::invalid_argument,
         "a bound needs GAPLESS_ABS_ERROR or GAPLESS_REL_ERROR or GAPLESS_POINTWISE_ERROR in the "
         "flags");
  if (given.codec == GAPLESS_RAW) {
    if (given.flags != 0) fail(errc::invalid_argument, "GAPLESS_RAW takes no bound or fill value");
    return std::nullopt;
  }
  options opts{default_codec(has_bound)};
  if (given.codec != GAPLESS_DEFAULT_CODEC) opts.codec = numbered<codec>(given.codec, "codec");
  if ((given.flags & GAPLESS_ABS_ERROR) != 0) opts.abs_error = given.bound;
  if ((given.flags & GAPLESS_REL_ERROR) != 0) opts.rel_error = given.bound;
  if ((given.flags & GAPLESS_POINTWISE_ERROR) != 0) opts.pointwise_error = given.bound;
  set_fill_values(opts, fill_values);
  opts.chunk_bytes = given.chunk_bytes;
  return opts;
}

options options_from(gapless_options const* pointer) {
  store_codec const opts = pointer == nullptr ? options{} : codec_from(*pointer);
  if (!opts) fail(errc::invalid_argument, "GAPLESS_RAW is for a store alone");
  return *opts;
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

void await_device([[maybe_unused]] device where) {
#if GAPLESS_WITH_CUDA
  if (!where.is_cuda()) return;
  device_scope const on_device{where.ordinal()};
  check_cuda(cudaDeviceSynchronize(), "waiting for the caller's work");
#endif
}

}  // namespace gapless::detail::c

char const* gapless_last_error() { return gapless::detail::c::last_error; }

int gapless_version() { return gapless::version(); }

int gapless_gpu_count() {
  int count = 0;
  gapless::detail::c::guarded([&] { count = gapless::gpu_count(); });
  return count;
}

int gapless_set_threads(int32_t threads) {
  using namespace gapless;
  return detail::c::guarded([&] {
    if (threads < 0) detail::fail(errc::invalid_argument, "cannot work on ", threads, " threads");
    set_threads(static_cast<unsigned>(threads));
  });
}
