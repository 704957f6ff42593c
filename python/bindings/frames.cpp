// Frames, and the calls that write and read them. Each reads its arguments, then releases the GIL.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <new>
#include <tuple>
#include <vector>

#include "api/frame_state.hpp"
#include "api/host_frame.hpp"
#include "codec/registry.hpp"
#include "common.hpp"
#include "core/fail.hpp"
#include "library_allocator.hpp"
#include "memory/buffer_access.hpp"
#include "options.hpp"
#include "views.hpp"

namespace gapless::python {
namespace {

using namespace nb::literals;

/// A frame in a caller's array, and a reference that keeps the array alive.
struct bare_frame {
  frame_view view;
  nb::object owner;
};

frame_view bare_frame_from(nb::handle frame) { return nb::cast<bare_frame const&>(frame).view; }

template <class T, class Items, class Convert>
std::vector<T> each_from(Items const& items, Convert&& convert) {
  std::vector<T> converted;
  for (nb::handle const item : items) converted.push_back(convert(item));
  return converted;
}

/// Runs work(context, stream) without the GIL, and keeps `keep` alive until the stream has passed
/// it. Scratch comes from `library`, unless that is None.
template <class Work>
void enqueue(int ordinal, address stream, nb::handle keep, nb::handle library, Work const& work) {
  std::shared_ptr<void> kept = reference_to(keep);
  context_options setup;
  if (ordinal >= 0 && !library.is_none())
    setup.allocator = std::make_shared<library_allocator>(library, ordinal);
  released_gil const released;
  detail::try_finally([&] { work(context_on(ordinal, setup), stream_at(stream)); },
                      [&] { keep_alive(ordinal, stream, std::move(kept)); });
}

/// Calls use(frame) with the C++ form of a `Frame` or a `BareFrame`.
template <class Use>
void with_frame(nb::handle frame, Use const& use) {
  if (nb::isinstance<compressed_array>(frame)) {
    use(nb::cast<compressed_array const&>(frame));
  } else {
    use(bare_frame_from(frame));
  }
}

optional_reference reference_from(nb::handle view, view_reader& view_from) {
  return view.is_none() ? std::nullopt : optional_reference{view_from(view)};
}

void compress(std::vector<compressed_array> const& into, nb::handle views, int ordinal,
              address stream, nb::handle keep, nb::handle library, nb::handle references) {
  view_reader view_from;
  auto const against = each_from<array_view>(references, view_from);
  auto const inputs = each_from<array_view>(views, view_from);
  enqueue(ordinal, stream, keep, library, [&](context const& ctx, stream_ref cuda_stream) {
    ctx.compress_many_into(inputs, into, cuda_stream, against);
  });
}

void decompress(nb::handle frame, nb::handle view, nb::tuple const& slices, int ordinal,
                address stream, nb::handle keep, unsigned level, nb::handle library,
                nb::handle reference) {
  view_reader view_from;
  optional_reference const against = reference_from(reference, view_from);
  mutable_array_view const out = view_from(view);
  auto const part = each_from<slice>(slices, [](nb::handle axis) {
    using number = std::uint64_t;
    auto const [start, stop, step] = nb::cast<std::tuple<number, number, number>>(axis);
    return slice{start, stop, step};
  });
  with_frame(frame, [&](auto const& source) {
    enqueue(ordinal, stream, keep, library, [&](context const& ctx, stream_ref cuda_stream) {
      ctx.decompress(source, out, cuda_stream, part, level, against);
    });
  });
}

void decompress_many(nb::list const& frames, nb::handle views, int ordinal, address stream,
                     nb::handle keep, nb::handle library, nb::handle references) {
  view_reader view_from;
  auto const against = each_from<array_view>(references, view_from);
  auto const outs = each_from<mutable_array_view>(views, view_from);
  auto const run = [&](auto const& sources) {
    enqueue(ordinal, stream, keep, library, [&](context const& ctx, stream_ref cuda_stream) {
      ctx.decompress_many(sources, outs, cuda_stream, against);
    });
  };
  if (nb::isinstance<compressed_array>(frames[0])) {
    run(nb::cast<std::vector<compressed_array>>(frames));
  } else {
    run(each_from<frame_view>(frames, bare_frame_from));
  }
}

void linear(nb::handle x, nb::handle frame, nb::handle bias, nb::handle out, int ordinal,
            address stream, nb::handle keep, nb::handle library) {
  view_reader view_from;
  array_view const input = view_from(x);
  mutable_array_view const output = view_from(out);
  auto const added = bias.is_none() ? std::nullopt : std::optional<array_view>{view_from(bias)};
  with_frame(frame, [&](auto const& weights) {
    enqueue(ordinal, stream, keep, library, [&](context const& ctx, stream_ref cuda_stream) {
      ctx.linear(input, weights, added, output, cuda_stream);
    });
  });
}

void linear_experts(nb::handle x, nb::handle frame, nb::handle experts, nb::handle out, int ordinal,
                    address stream, nb::handle keep, nb::handle library) {
  view_reader view_from;
  array_view const input = view_from(x);
  array_view const picked = view_from(experts);
  mutable_array_view const output = view_from(out);
  with_frame(frame, [&](auto const& weights) {
    enqueue(ordinal, stream, keep, library, [&](context const& ctx, stream_ref cuda_stream) {
      ctx.linear_experts(input, weights, picked, output, cuda_stream);
    });
  });
}

void gather(nb::handle frame, nb::handle indices, nb::handle out, int ordinal, address stream,
            nb::handle keep, nb::handle library) {
  view_reader view_from;
  array_view const wanted = view_from(indices);
  mutable_array_view const output = view_from(out);
  with_frame(frame, [&](auto const& source) {
    enqueue(ordinal, stream, keep, library, [&](context const& ctx, stream_ref cuda_stream) {
      ctx.gather(source, wanted, output, cuda_stream);
    });
  });
}

void decompress_chunks(std::string_view name, std::vector<extent> const& chunks,
                       std::vector<extent> const& outs, bool is_trusted, int ordinal,
                       address stream, nb::handle keep, nb::handle library) {
  std::optional<codec> const named = codec_named(name);
  if (!named) {
    detail::fail(errc::invalid_argument, "chunks are ", detail::codec_names(detail::decodes_chunks),
                 ", not '", name, "'");
  }
  codec const format = *named;
  std::vector<const_memory_span> from(chunks.size());
  std::vector<memory_span> to(outs.size());
  std::ranges::transform(chunks, from.begin(), span_of);
  std::ranges::transform(outs, to.begin(), span_of);
  enqueue(ordinal, stream, keep, library, [&](context const& ctx, stream_ref cuda_stream) {
    ctx.decompress_chunks(format, from, to, cuda_stream, is_trusted);
  });
}

void verify(nb::handle frame, int ordinal, address stream, nb::handle keep, nb::handle library,
            nb::handle reference) {
  view_reader view_from;
  optional_reference const against = reference_from(reference, view_from);
  with_frame(frame, [&](auto const& source) {
    enqueue(ordinal, stream, keep, library, [&](context const& ctx, stream_ref cuda_stream) {
      ctx.verify(source, cuda_stream, against);
    });
  });
}

measurement measure(nb::handle original, nb::handle restored, given_options const& given,
                    int ordinal, address stream, nb::handle keep, nb::handle library) {
  view_reader view_from;
  array_view const views[] = {view_from(original), view_from(restored)};
  options const opts = with_defaults(given);
  std::optional<measurement> made;
  enqueue(ordinal, stream, keep, library, [&](context const& ctx, stream_ref cuda_stream) {
    made = ctx.measure_under(opts, views[0], views[1], cuda_stream);
  });
  return *made;  // NOLINT(bugprone-unchecked-optional-access)
}

double find_bound(nb::handle array, std::optional<double> ratio, std::optional<double> psnr,
                  given_options const& given, int ordinal, address stream, nb::handle keep,
                  nb::handle library) {
  view_reader view_from;
  array_view const input = view_from(array);
  options const opts = with_defaults(given);
  double bound = 0;
  enqueue(ordinal, stream, keep, library, [&](context const& ctx, stream_ref cuda_stream) {
    bound = ctx.find_bound(input, {ratio, psnr}, cuda_stream, opts);
  });
  return bound;
}

nb::bytes to_bytes(compressed_array const& frame) {
  std::uint64_t size = 0;
  {
    released_gil const released;
    size = frame.wait_for_size();
  }
  PyObject* const made = PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size));
  if (made == nullptr) throw nb::python_error{};
  auto bytes = nb::steal<nb::bytes>(made);
  char* const to = PyBytes_AsString(made);
  {
    released_gil const released;
    detail::backend::of(frame.device()).copy_out(to, frame.frame().data(), size);
  }
  return bytes;
}

compressed_array frame_in(descriptor const& desc, address at, std::size_t size, int ordinal,
                          address home, nb::handle owner, nb::handle library) {
  buffer const storage{
      {pointer_at<std::byte>(at), size}, device_at(ordinal), stream_at(home), reference_to(owner)};
  released_gil const released;
  if (has_graph_pool(library, ordinal, stream_at(home)))
    detail::buffer_access::set_in_graph_pool(storage);
  return {desc, storage};
}

compressed_array checked_frame(address at, std::size_t size, nb::handle owner,
                               array_limit max_array_bytes) {
  buffer const storage{{pointer_at<std::byte>(at), size}, device::cpu(), {}, reference_to(owner)};
  released_gil const released;
  return detail::checked_frame(storage, max_array_bytes);
}

}  // namespace

void bind_frames(nb::module_& module) {
  nb::class_<compressed_array>(module, "Frame")
      .def_prop_ro("descriptor", &compressed_array::descriptor, nb::rv_policy::copy)
      .def_prop_ro("capacity", &compressed_array::capacity)
      .def("trust", &compressed_array::trust)
      .def("mark_as_slab",
           [](compressed_array const& self) { detail::frame_state::of(self).is_slab = true; })
      .def("ready", &compressed_array::ready, without_gil{})
      .def("wait_for_size", &compressed_array::wait_for_size, without_gil{})
      .def("wait_for_bound", &compressed_array::wait_for_bound, without_gil{})
      .def("wait", &compressed_array::wait, without_gil{})
      .def("to_bytes", &to_bytes)
      .def(
          "order",
          [](compressed_array const& self, address stream) {
            detail::frame_state::use({&self, 1}, detail::access::read, stream_at(stream), [] {});
          },
          without_gil{})
      .def(
          "assign",
          [](compressed_array const& self, compressed_array const& from, int ordinal,
             address stream) { context_on(ordinal).assign(self, from, stream_at(stream)); },
          without_gil{});

  nb::class_<bare_frame>(module, "BareFrame")
      .def(
          "__init__",
          [](bare_frame* self, address at, std::size_t size, descriptor const& desc,
             nb::object owner, bool is_trusted) {
            new (self) bare_frame{{{pointer_at<std::byte const>(at), size}, desc, is_trusted},
                                  std::move(owner)};
          },
          "address"_a, "size"_a, "desc"_a, "owner"_a, "is_trusted"_a = false);

  nb::class_<error_stats>(module, "ErrorStats")
      .def_ro("max_error", &error_stats::max_error)
      .def_ro("mse", &error_stats::mse)
      .def_ro("psnr", &error_stats::psnr)
      .def_ro("range", &error_stats::range);
  nb::class_<measurement>(module, "Measurement")
      .def("ready", &measurement::ready, without_gil{})
      .def("wait", &measurement::wait, without_gil{});

  module.def("measure", &measure, "original"_a, "restored"_a, "options"_a, "device"_a, "stream"_a,
             "keep"_a.none(), "library"_a = nb::none());
  module.def("find_bound", &find_bound, "array"_a, "ratio"_a.none(), "psnr"_a.none(), "options"_a,
             "device"_a, "stream"_a, "keep"_a.none(), "library"_a.none());
  module.def("frame_in", &frame_in, "desc"_a, "address"_a, "size"_a, "device"_a, "home"_a,
             "owner"_a.none(), "library"_a = nb::none());
  module.def("checked_frame", &checked_frame, "address"_a, "size"_a, "owner"_a,
             "max_array_bytes"_a = nb::none());
  module.def("compress", &compress, "into"_a, "views"_a, "device"_a, "stream"_a, "keep"_a.none(),
             "library"_a = nb::none(), "references"_a = nb::tuple());
  module.def("decompress", &decompress, "frame"_a, "view"_a, "slices"_a, "device"_a, "stream"_a,
             "keep"_a.none(), "level"_a = 0, "library"_a = nb::none(), "reference"_a = nb::none());
  module.def("decompress_many", &decompress_many, "frames"_a, "views"_a, "device"_a, "stream"_a,
             "keep"_a.none(), "library"_a = nb::none(), "references"_a = nb::tuple());
  module.def("linear", &linear, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
             nb::arg(), nb::arg().none(), nb::arg().none());
  module.def("linear_experts", &linear_experts, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());
  module.def("gather", &gather, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg().none());
  module.def("decompress_chunks", &decompress_chunks, "codec"_a, "chunks"_a, "outs"_a,
             "is_trusted"_a, "device"_a, "stream"_a, "keep"_a.none(), "library"_a = nb::none());
  module.def("verify", &verify, "frame"_a, "device"_a, "stream"_a, "keep"_a.none(),
             "library"_a = nb::none(), "reference"_a = nb::none());
  module.def(
      "check", [](int ordinal, address stream) { context_on(ordinal).check(stream_at(stream)); },
      without_gil{});
}

}  // namespace gapless::python
