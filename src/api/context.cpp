#include "gapless/context.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "api/array_checks.hpp"
#include "api/calls.hpp"
#include "api/host_frame.hpp"
#include "api/overlap.hpp"
#include "core/fail.hpp"
#include "core/system.hpp"
#include "core/thread_pool.hpp"
#include "core/tracing.hpp"

namespace gapless {

using namespace detail;

namespace {

void require_descriptor(compressed_array const& into, descriptor const& desc) {
  descriptor const& held = into.descriptor();
  if (held == desc) return;
  if (held.options != desc.options) {
    fail(errc::invalid_argument, "out is a frame with another codec, bound or fill value");
  }
  fail(errc::invalid_argument, "out is a frame of ", to_string(held.dtype, held.shape),
       " and cannot take ", to_string(desc.dtype, desc.shape));
}

/// body(i) for each item of two lists that must pair up. An error names its item.
template <class Body>
void for_each_item(std::size_t count, std::size_t other_count, Body const& body) {
  if (count != other_count) {
    fail(errc::invalid_argument, "the batch has ", count, " inputs but ", other_count, " outputs");
  }
  std::size_t item = 0;
  try {
    for (; item < count; ++item) body(item);
  } catch (error const& problem) {
    if (count == 1) throw;
    fail(problem.code(), "item ", item, " of the batch: ", problem.what());
  }
}

std::span<array_view const> listed(optional_reference const& reference) {
  return reference ? std::span{&*reference, 1} : std::span<array_view const>{};
}

/// Null if the batch of `count` items has no references.
array_view const* reference_of(backend& back_end, std::span<array_view const> references,
                               std::size_t count, std::size_t item, stream_ref stream) {
  if (references.empty()) return nullptr;
  if (references.size() != count)
    fail(errc::invalid_argument, "the batch has ", count, " items but ", references.size(),
         " references");
  require_reachable(back_end, references[item], "the reference", stream);
  return &references[item];
}

void add_decode(decode_batch& batch, backend& back_end, frame_view const& frame, u32 owner,
                mutable_array_view const& out, stream_ref stream, array_view const* reference,
                region part = {}, unsigned level = 0) {
  batch.add(frame, owner, out, part, level, reference);
  require_reachable(back_end, out, "out", stream);
  if (owner == 0) back_end.require_reachable(frame.bytes.data(), "the frame", stream);
}

template <class Batch>
void run(backend& back_end, Batch& batch, context_options const& context_opts, stream_ref stream) {
  constexpr bool encodes = std::is_same_v<Batch, encode_batch>;
  char const* const operation = encodes ? "compress" : "decompress";
  batch_summary const& all = batch.summary;
  char const* fallback = all.fallback;
  if constexpr (!encodes) {
    for (auto const& [codec, requests] : batch.groups) {
      if (back_end.device().is_cuda() &&
          needs_the_cpu(*codec, std::ranges::all_of(requests, &decode_request::is_trusted)))
        fallback = codec->can.untrusted_reason;
    }
  }
  allow_fallback(operation, fallback);
  traced const trace_scope{operation, route_of(back_end, all.codec), all.bytes, all.count, stream,
                           fallback};
  if constexpr (encodes) {
    back_end.encode(batch, context_opts, stream);
  } else {
    back_end.decode(batch, context_opts, stream);
  }
}

void verify_frame(backend& back_end, frame_view const& frame, u32 owner,
                  optional_reference const& reference, context_options const& context_opts,
                  stream_ref stream) {
  expected_frame const expected = expect_frame(frame, owner);
  if (owner == 0) back_end.require_reachable(expected.bytes, "the frame", stream);
  decode_batch batch;
  if (reference)
    batch.add_check(frame, owner, *reference_of(back_end, listed(reference), 1, 0, stream));
  char const* const fallback = batch.summary.fallback;
  allow_fallback("verify", fallback);
  traced const trace_scope{"verify", route_of(back_end), expected.capacity, 1, stream, fallback};
  back_end.verify(expected, context_opts, stream);
  if (reference) back_end.decode(batch, context_opts, stream);
}

}  // namespace

context::context(gapless::device device, context_options const& context_opts)
    : backend_{&backend::of(device)}, options_{context_opts} {
  if (!options_.allocator) options_.allocator = backend_->default_allocator();
  std::ignore = thread_limit();  // a wrong variable is reported here, before any work has begun
  if (options_.threads == 0 && !device.is_cuda()) options_.threads = usable_cores();
}

device context::device() const noexcept { return backend_->device(); }

buffer context::allocate(std::size_t bytes, stream_ref stream) const {
  release_completed(*backend_);
  if (bytes == 0) return {{}, device(), stream, nullptr};
  return backend_->allocate(options_.allocator, bytes, stream);
}

// -- Frames that gapless owns ----------------------------------------------------------------

compressed_array context::compress(array_view const& input, options const& opts, stream_ref stream,
                                   optional_reference const& reference) const {
  return compress_many({&input, 1}, opts, stream, listed(reference)).front();
}

std::vector<compressed_array> context::compress_many(std::span<array_view const> inputs,
                                                     options const& opts, stream_ref stream,
                                                     std::span<array_view const> references) const {
  std::vector<compressed_array> frames;
  frames.reserve(inputs.size());
  for_each_item(inputs.size(), inputs.size(), [&](std::size_t i) {
    descriptor const desc = describe(inputs[i], opts);
    frames.emplace_back(desc, allocate(max_frame_bytes(desc), stream));
  });
  compress_many_into(inputs, frames, stream, references);
  return frames;
}

void context::compress_into(array_view const& input, compressed_array const& into,
                            stream_ref stream, optional_reference const& reference) const {
  compress_many_into({&input, 1}, {&into, 1}, stream, listed(reference));
}

void context::compress_many_into(std::span<array_view const> inputs,
                                 std::span<compressed_array const> into, stream_ref stream,
                                 std::span<array_view const> references) const {
  release_completed(*backend_);
  encode_batch batch;
  for_each_item(inputs.size(), into.size(), [&](std::size_t i) {
    frame_state const& state = state_on(*backend_, into[i]);
    options const& opts = state.desc().options;
    require_descriptor(into[i], describe(inputs[i], opts));
    batch.add(inputs[i], opts, {state.bytes(), state.length_word()},
              {.may_be_joined = state.is_slab},
              reference_of(*backend_, references, inputs.size(), i, stream));
    require_reachable(*backend_, inputs[i], "the input", stream);
  });
  if (inputs.empty()) return;
  require_independent(inputs, into);
  require_independent(references, into);
  frame_state::use(into, access::write, stream, [&] { run(*backend_, batch, options_, stream); });
  for (compressed_array const& frame : into) frame_state::of(frame).note_encoded(stream);
}

void context::decompress(compressed_array const& frame, mutable_array_view const& out,
                         stream_ref stream, region part, unsigned level,
                         optional_reference const& reference) const {
  release_completed(*backend_);
  decode_batch batch;
  add_decode(batch, *backend_, view_of(frame), state_on(*backend_, frame).owner(), out, stream,
             reference_of(*backend_, listed(reference), 1, 0, stream), part, level);
  frame_state::use({&frame, 1}, access::read, stream,
                   [&] { run(*backend_, batch, options_, stream); });
}

void context::decompress_many(std::span<compressed_array const> frames,
                              std::span<mutable_array_view const> outs, stream_ref stream,
                              std::span<array_view const> references) const {
  release_completed(*backend_);
  decode_batch batch;
  for_each_item(frames.size(), outs.size(), [&](std::size_t i) {
    u32 const owner = state_on(*backend_, frames[i]).owner();
    add_decode(batch, *backend_, view_of(frames[i]), owner, outs[i], stream,
               reference_of(*backend_, references, frames.size(), i, stream));
  });
  if (frames.empty()) return;
  require_independent(frames, outs);
  require_independent(references, outs);
  frame_state::use(frames, access::read, stream, [&] { run(*backend_, batch, options_, stream); });
}

void context::verify(compressed_array const& frame, stream_ref stream,
                     optional_reference const& reference) const {
  release_completed(*backend_);
  read_frame(*backend_, frame, stream, [&](frame_view const& view, u32 owner) {
    verify_frame(*backend_, view, owner, reference, options_, stream);
  });
}

// -- Frames that the caller owns -------------------------------------------------------------

void context::compress(array_view const& input, options const& opts, frame_slot const& slot,
                       stream_ref stream, optional_reference const& reference) const {
  compress_many({&input, 1}, opts, {&slot, 1}, stream, listed(reference));
}

void context::compress_many(std::span<array_view const> inputs, options const& opts,
                            std::span<frame_slot const> slots, stream_ref stream,
                            std::span<array_view const> references) const {
  release_completed(*backend_);
  encode_batch batch;
  std::vector<const_memory_span> written;  // a slot may run on past its frame's worst case
  for_each_item(inputs.size(), slots.size(), [&](std::size_t i) {
    batch.add(inputs[i], opts, slots[i], {},
              reference_of(*backend_, references, inputs.size(), i, stream));
    if (inputs.size() > 1)
      written.emplace_back(slots[i].bytes.first(max_frame_bytes(describe(inputs[i], opts))));
    backend_->require_reachable(slots[i].bytes.data(), "the frame", stream);
    if (slots[i].length != nullptr)
      backend_->require_reachable(slots[i].length, "the length", stream);
    require_reachable(*backend_, inputs[i], "the input", stream);
  });
  require_independent(inputs, std::span{std::as_const(written)});
  require_independent(references, std::span{std::as_const(written)});
  if (!inputs.empty()) run(*backend_, batch, options_, stream);
}

void context::decompress(frame_view const& frame, mutable_array_view const& out, stream_ref stream,
                         region part, unsigned level, optional_reference const& reference) const {
  release_completed(*backend_);
  decode_batch batch;
  add_decode(batch, *backend_, frame, 0, out, stream,
             reference_of(*backend_, listed(reference), 1, 0, stream), part, level);
  run(*backend_, batch, options_, stream);
}

void context::decompress_many(std::span<frame_view const> frames,
                              std::span<mutable_array_view const> outs, stream_ref stream,
                              std::span<array_view const> references) const {
  release_completed(*backend_);
  decode_batch batch;
  for_each_item(frames.size(), outs.size(), [&](std::size_t i) {
    add_decode(batch, *backend_, frames[i], 0, outs[i], stream,
               reference_of(*backend_, references, frames.size(), i, stream));
  });
  require_independent(frames, outs);
  require_independent(references, outs);
  if (!frames.empty()) run(*backend_, batch, options_, stream);
}

void context::verify(frame_view const& frame, stream_ref stream,
                     optional_reference const& reference) const {
  release_completed(*backend_);
  verify_frame(*backend_, frame, 0, reference, options_, stream);
}

// -- Other tools' chunks ---------------------------------------------------------------------

void context::decompress_chunks(codec method, std::span<const_memory_span const> chunks,
                                std::span<memory_span const> outs, stream_ref stream,
                                bool is_trusted) const {
  release_completed(*backend_);
  codec_entry const& entry = entry_of(method);
  if (!decodes_chunks(entry))
    fail(errc::invalid_argument, "chunks are ", codec_names(decodes_chunks), ", not ", entry.name);
  u64 bytes = 0;
  for_each_item(chunks.size(), outs.size(), [&](std::size_t i) {
    if (chunks[i].size == 0 && outs[i].size == 0) return;  // as for a Parquet page of nulls
    if (chunks[i].size == 0) fail(errc::truncated, "the chunk is empty");
    if (chunks[i].data == nullptr || (outs[i].data == nullptr && outs[i].size != 0))
      fail(errc::invalid_argument, "the chunk or its output is a null pointer");
    if (max(chunks[i].size, outs[i].size) >= std::size_t{1} << 31)
      fail(errc::invalid_argument, "a chunk and its output must be under 2 GiB");
    if (!device().is_cuda()) {
      backend_->require_reachable(chunks[i].data, "the chunk", stream);
      backend_->require_reachable(outs[i].data, "its output", stream);
    }
    bytes += outs[i].size;
  });
  if (chunks.empty()) return;
  require_independent(chunks, outs);
  char const* const fallback =
      device().is_cuda() && !is_trusted ? entry.can.untrusted_reason : nullptr;
  allow_fallback("decompress", fallback);
  traced const trace_scope{"decompress", route_of(*backend_, &entry), bytes, chunks.size(), stream,
                           fallback};
  backend_->decode_chunks({method, chunks, outs}, is_trusted, options_, stream);
}

// -- Errors of a bounded codec ---------------------------------------------------------------

measurement context::measure(array_view const& original, array_view const& restored,
                             stream_ref stream, std::optional<double> fill_value) const {
  return measure_under({.fill_value = fill_value}, original, restored, stream);
}

void context::measure(array_view const& original, array_view const& restored, error_stats* result,
                      stream_ref stream, std::optional<double> fill_value) const {
  measure_under({.fill_value = fill_value}, original, restored, result, stream);
}

measurement context::measure_under(options const& opts, array_view const& original,
                                   array_view const& restored, stream_ref stream) const {
  measurement made;
  made.stats_ = backend_->share(error_stats{.max_error = -1});
  measure_under(opts, original, restored, made.stats_.get(), stream);
  if (stream_tracker* const tracker = backend_->tracker()) {
    made.written_ = tracker->record(stream);
    tracker->keep_alive(stream, made.stats_);
  }
  return made;
}

void context::measure_under(options const& opts, array_view const& original,
                            array_view const& restored, error_stats* result,
                            stream_ref stream) const {
  release_completed(*backend_);
  measure_job const job = make_measure_job(original, restored, opts, result);
  require_reachable(*backend_, original, "the original", stream);
  require_reachable(*backend_, restored, "the restored array", stream);
  backend_->require_reachable(result, "the result", stream);
  traced const trace_scope{"measure", route_of(*backend_), array_bytes(describe(original)), 1,
                           stream};
  backend_->measure(job, options_, stream);
}

// -- Calls that wait -------------------------------------------------------------------------

void context::check(stream_ref stream) const {
  require_uncaptured(*backend_, stream, "check");
  backend_->wait_and_raise_faults(stream);
}

compressed_array context::compact(compressed_array const& frame, stream_ref stream) const {
  require_uncaptured(*backend_, stream, "compact");
  compressed_array copy{frame.descriptor(), allocate(frame.wait_for_size(), stream)};
  assign(copy, frame, stream);
  return copy;
}

void context::assign(compressed_array const& into, compressed_array const& frame,
                     stream_ref stream) const {
  require_uncaptured(*backend_, stream, "copying a frame");
  require_descriptor(into, frame.descriptor());
  frame_state& target = state_on(*backend_, into);
  u64 const bytes = frame.wait_for_size();
  if (into.capacity() < bytes) {
    fail(errc::buffer_too_small, "the buffer holds ", into.capacity(), " bytes but the frame has ",
         bytes);
  }

  target.set_length(bytes);
  target.is_trusted = frame.is_trusted();
  target.inherited_bound = frame_state::of(frame).inherited_bound.load();
  std::byte* const to = target.bytes().data();
  auto const copy = [&] { backend_->copy_in(to, frame.frame().data(), bytes, stream); };
  frame_state::use({&into, 1}, access::write, stream, [&] {
    if (frame.device() == device()) {
      frame_state::use({&frame, 1}, access::read, stream, copy);
    } else if (device().is_cuda()) {
      copy();
    } else {
      frame_state::of(frame).back_end().copy_out(to, frame.frame().data(), bytes);
    }
  });

  // A source on another device does not know of this stream, so the copy must be over.
  if (frame.device() != device()) std::ignore = into.wait_for_size();
}

compressed_array context::from_bytes(std::span<std::byte const> bytes, stream_ref stream,
                                     array_limit max_array_bytes) const {
  std::span const borrowed{const_cast<std::byte*>(bytes.data()), bytes.size()};
  return compact(checked_frame({borrowed, device::cpu(), {}, nullptr}, max_array_bytes), stream);
}

}  // namespace gapless
