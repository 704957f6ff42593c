// The C interface's calls on frames, and its copies.

#include <algorithm>
#include <vector>

#include "api/backend.hpp"
#include "c/arguments.hpp"
#include "codec/fill_values.hpp"
#include "copy/transfer.hpp"

using namespace gapless;
using namespace detail::c;
using detail::fail;

namespace {

bool has(gapless_call const* call, gapless_flag flag) { return (call->flags & flag) != 0; }

/// body(context, stream), in the way that the call's flags ask for.
template <class Body>
int run(gapless_call const* call, Body const& body) {
  return guarded([&] {
    if ((given(call, "the call")->flags & ~uint32_t{GAPLESS_BLOCKING | GAPLESS_TRUSTED}) != 0)
      fail(errc::invalid_argument, "the call has unknown flags");
    context const target{device_from(call->device)};
    stream_ref const stream{static_cast<CUstream_st*>(call->stream)};
    if (has(call, GAPLESS_BLOCKING)) await_device(target.device());
    body(target, stream);
    if (has(call, GAPLESS_BLOCKING)) target.check(stream);
  });
}

frame_view frame_from(gapless_call const* call, void const* frame, uint64_t bytes,
                      gapless_options const* options, gapless_array const* array) {
  return {{static_cast<std::byte const*>(frame), bytes},
          describe(view_from(array), options_from(options)),
          has(call, GAPLESS_TRUSTED)};
}

int read_header_into(void const* frame, uint64_t bytes, array_limit limit,
                     gapless_frame_info* info) {
  return guarded([&] {
    auto const [desc, frame_bytes] =
        read_header({static_cast<std::byte const*>(given(frame, "the frame")), bytes}, limit);
    gapless::options const& opts = desc.options;
    uint32_t const flags = (opts.abs_error ? GAPLESS_ABS_ERROR : 0) |
                           (opts.rel_error ? GAPLESS_REL_ERROR : 0) |
                           (opts.pointwise_error ? GAPLESS_POINTWISE_ERROR : 0);
    *given(info, "the result") = {frame_bytes,
                                  static_cast<int32_t>(desc.dtype),
                                  static_cast<int32_t>(desc.shape.rank()),
                                  {},
                                  {static_cast<int32_t>(opts.codec),
                                   flags,
                                   gapless::detail::given_bound(opts).value_or(0),
                                   0,
                                   opts.chunk_bytes,
                                   {}}};
    std::ranges::copy(desc.shape.extents(), info->shape);
    for (double const value : gapless::detail::fill_values_of(opts))
      add_fill_value(info->options, value);
  });
}

constexpr gapless_options against{GAPLESS_DIFFERENCE, 0, 0, 0, 0, {}};

int compress(gapless_call const* call, gapless_array const* array, gapless_options const* options,
             gapless_array const* reference, void* frame, uint64_t capacity, uint64_t* length) {
  std::shared_ptr<uint64_t> mapped;
  int const code = run(call, [&](context const& target, stream_ref stream) {
    if (has(call, GAPLESS_BLOCKING))
      mapped = detail::backend::of(target.device()).share(uint64_t{0});
    target.compress(
        view_from(array), options_from(options),
        {{static_cast<std::byte*>(frame), capacity}, mapped ? mapped.get() : length}, stream,
        reference == nullptr ? std::nullopt : std::optional<array_view>{view_from(reference)});
  });
  if (code != GAPLESS_OK || mapped == nullptr || length == nullptr) return code;
  return gapless_copy(call, length, mapped.get(), sizeof *length);
}

}  // namespace

int gapless_add_fill_value(gapless_options* options, double value) {
  return guarded([&] { add_fill_value(*given(options, "the options"), value); });
}

int gapless_fill_values(gapless_options const* options, double* values, int32_t* count) {
  return guarded([&] {
    std::vector<double> const found = fill_values_in(*given(options, "the options"));
    std::ranges::copy(found, given(values, "the list of values"));
    *given(count, "the count") = static_cast<int32_t>(found.size());
  });
}

int gapless_max_frame_bytes(gapless_array const* array, gapless_options const* options,
                            uint64_t* bytes) {
  return guarded([&] {
    *given(bytes, "the result") =
        max_frame_bytes(describe(view_from(array), options_from(options)));
  });
}

int gapless_compress(gapless_call const* call, gapless_array const* array,
                     gapless_options const* options, void* frame, uint64_t capacity,
                     uint64_t* length) {
  return compress(call, array, options, nullptr, frame, capacity, length);
}

int gapless_decompress(gapless_call const* call, void const* frame, uint64_t bytes,
                       gapless_options const* options, gapless_array const* out) {
  return run(call, [&](context const& target, stream_ref stream) {
    target.decompress(frame_from(call, frame, bytes, options, out), view_from(out), stream);
  });
}

int gapless_verify(gapless_call const* call, void const* frame, uint64_t bytes,
                   gapless_options const* options, gapless_array const* array) {
  return run(call, [&](context const& target, stream_ref stream) {
    target.verify(frame_from(call, frame, bytes, options, array), stream);
  });
}

int gapless_compress_against(gapless_call const* call, gapless_array const* array,
                             gapless_array const* reference, void* frame, uint64_t capacity,
                             uint64_t* length) {
  return compress(call, array, &against, reference, frame, capacity, length);
}

int gapless_decompress_against(gapless_call const* call, void const* frame, uint64_t bytes,
                               gapless_array const* reference, gapless_array const* out) {
  return run(call, [&](context const& target, stream_ref stream) {
    target.decompress(frame_from(call, frame, bytes, &against, out), view_from(out), stream, {}, 0,
                      view_from(reference));
  });
}

int gapless_verify_against(gapless_call const* call, void const* frame, uint64_t bytes,
                           gapless_array const* reference) {
  return run(call, [&](context const& target, stream_ref stream) {
    target.verify(frame_from(call, frame, bytes, &against, reference), stream,
                  view_from(reference));
  });
}

int gapless_find_bound(gapless_call const* call, gapless_array const* array, double ratio,
                       double psnr, gapless_options* options) {
  return run(call, [&](context const& target, stream_ref stream) {
    auto const unless_zero = [](double value) {
      return value == 0 ? std::nullopt : std::optional{value};
    };
    gapless_options found = *given(options, "the options");
    found.flags = (found.flags & ~bound_flags) | GAPLESS_ABS_ERROR;
    found.bound = target.find_bound(view_from(array), {unless_zero(ratio), unless_zero(psnr)},
                                    stream, options_from(&found));
    *options = found;
  });
}

int gapless_linear(gapless_call const* call, gapless_array const* x, void const* frame,
                   uint64_t bytes, gapless_options const* options, gapless_array const* weights,
                   gapless_array const* bias, gapless_array const* out) {
  return run(call, [&](context const& target, stream_ref stream) {
    target.linear(view_from(x), frame_from(call, frame, bytes, options, weights),
                  bias == nullptr ? std::nullopt : std::optional<array_view>{view_from(bias)},
                  view_from(out), stream);
  });
}

int gapless_linear_experts(gapless_call const* call, gapless_array const* x, void const* frame,
                           uint64_t bytes, gapless_options const* options,
                           gapless_array const* weights, gapless_array const* experts,
                           gapless_array const* out) {
  return run(call, [&](context const& target, stream_ref stream) {
    target.linear_experts(view_from(x), frame_from(call, frame, bytes, options, weights),
                          view_from(experts), view_from(out), stream);
  });
}

int gapless_gather(gapless_call const* call, void const* frame, uint64_t bytes,
                   gapless_options const* options, gapless_array const* array,
                   gapless_array const* indices, gapless_array const* out) {
  return run(call, [&](context const& target, stream_ref stream) {
    target.gather(frame_from(call, frame, bytes, options, array), view_from(indices),
                  view_from(out), stream);
  });
}

int gapless_read_header(void const* frame, uint64_t bytes, gapless_frame_info* info) {
  return read_header_into(frame, bytes, {}, info);
}

int gapless_read_header_within(void const* frame, uint64_t bytes, uint64_t max_array_bytes,
                               gapless_frame_info* info) {
  return read_header_into(frame, bytes, max_array_bytes, info);
}

int gapless_check(gapless_call const* call) {
  return run(call, [](context const& target, stream_ref stream) { target.check(stream); });
}

int gapless_copy(gapless_call const* call, void* to, void const* from, uint64_t bytes) {
  return gapless_copy_many(call, &to, &from, &bytes, 1);
}

int gapless_copy_many(gapless_call const* call, void* const* to, void const* const* from,
                      uint64_t const* bytes, uint64_t count) {
  return run(call, [&](context const& target, stream_ref stream) {
    std::vector<memory_span> targets;
    std::vector<const_memory_span> sources;
    for (uint64_t i = 0; i < count; ++i) {
      targets.emplace_back(given(to, "the list of destinations")[i],
                           given(bytes, "the list of sizes")[i]);
      sources.emplace_back(given(from, "the list of sources")[i], bytes[i]);
    }
    if (!target.device().is_cuda()) return detail::copy_many_on_host(targets, sources, {});
    std::ignore = detail::copy_many_keeping_alive(targets, sources, call->device, stream,
                                                  {.ticket = false}, nullptr);
  });
}
