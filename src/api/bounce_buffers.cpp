#include "api/bounce_buffers.hpp"

#include <utility>

#include "api/calls.hpp"
#include "copy/transfer.hpp"
#include "core/cuda.hpp"
#include "core/driver.hpp"
#include "core/fail.hpp"
#include "core/system.hpp"
#include "core/tracing.hpp"

namespace gapless::detail {
namespace {

ticket copy_all(std::span<memory_span const> to, std::span<const_memory_span const> from,
                codec_call const& call) {
  return copy_many_keeping_alive(to, from, call.ordinal, call.stream, {}, nullptr);
}

/// Other memory that stands in for some spans.
class bounce_buffers {
 public:
  /// Each span that passes `needs_one` gets a buffer. All of them come from one take(bytes).
  template <class Span, class Test, class Take>
  bounce_buffers(std::span<Span const> originals, Test const& needs_one, Take const& take) {
    u64 bytes = 0;
    std::vector<std::size_t> chosen;
    for (Span const& span : originals) {
      if (span.size != 0 && needs_one(span)) {
        chosen.push_back(all_.size());
        bytes += round_up(span.size, vec_bytes);
      }
      all_.emplace_back(const_cast<void*>(span.data), span.size, span.kind);
    }
    auto* next = bytes == 0 ? nullptr : static_cast<u8*>(take(bytes));
    for (std::size_t const i : chosen) {
      replaced_.push_back(all_[i]);
      all_[i] = buffers_.emplace_back(next, all_[i].size);
      next += round_up(all_[i].size, vec_bytes);
    }
  }

  /// Each span, or its bounce buffer.
  [[nodiscard]] std::span<memory_span const> outputs() const { return all_; }
  [[nodiscard]] std::vector<const_memory_span> inputs() const { return {all_.begin(), all_.end()}; }

  ticket fill(codec_call const& call) const { return move(buffers_, replaced_, call); }
  ticket deliver(codec_call const& call) const { return move(replaced_, buffers_, call); }

 private:
  static ticket move(std::vector<memory_span> const& to, std::vector<memory_span> const& from,
                     codec_call const& call) {
    return to.empty()
               ? ticket{}
               : copy_all(to, std::vector<const_memory_span>{from.begin(), from.end()}, call);
  }

  std::vector<memory_span> all_;
  std::vector<memory_span> buffers_;
  std::vector<memory_span> replaced_;
};

/// The scratch of a CPU driver, and the bounce buffers that it works on.
class host_memory final : public call_memory {
 public:
  void* scratch(std::size_t bytes) override {
    return held_.emplace_back(std::make_unique_for_overwrite<u8[]>(bytes)).get();
  }

 private:
  void const* upload_bytes(std::span<std::byte const> bytes) override {
    return std::memcpy(scratch(bytes.size()), bytes.data(), bytes.size());
  }

  std::vector<std::unique_ptr<u8[]>> held_;
};

/// Runs decode(inputs, outputs, a call on the CPU) on copies in host memory.
template <class Decode>
void through_the_host(codec_entry const& entry, std::span<const_memory_span const> inputs,
                      std::span<memory_span const> outputs, codec_call const& call,
                      Decode const& decode) {
  if (is_capturing(call.stream)) {
    fail(errc::invalid_argument, entry.can.untrusted_reason, ", which a graph cannot capture");
  }
  host_memory memory;
  auto const take = [&](u64 bytes) { return memory.scratch(bytes); };
  auto const each = [](auto const&) { return true; };
  bounce_buffers const in{inputs, each, take};
  bounce_buffers const out{outputs, each, take};
  {
    traced_wait const wait{"the stream, to decode on the CPU"};
    in.fill(call).wait();
  }
  decode(in.inputs(), out.outputs(), codec_call{memory, usable_cores()});
  std::ignore = out.deliver(call);  // a pageable source is free on return
}

auto in_scratch(codec_call const& call) {
  return [&](u64 bytes) { return call.memory.scratch(bytes); };
}

auto is_out_of_reach(u64 alignment, codec_call const& call) {
  return [=](const_memory_span span) {
    return reinterpret_cast<std::uintptr_t>(span.data) % alignment != 0 ||
           gpu_holding(span.data) != call.ordinal;
  };
}

void decode_through_the_host(codec_entry const& entry, decode_request request,
                             codec_call const& call) {
  const_memory_span const frame[] = {{request.frame.bytes, request.frame.capacity}};
  memory_span const out[] = {{request.out.data, request.end_byte - request.first_byte}};
  through_the_host(entry, frame, out, call,
                   [&](auto const& inputs, auto const& outputs, codec_call const& on_cpu) {
                     request.frame.bytes = static_cast<u8 const*>(inputs[0].data);
                     request.out.data = static_cast<u8*>(outputs[0].data);
                     entry.cpu->decode({&request, 1}, on_cpu);
                   });
}

}  // namespace

codec_driver const& gpu_driver_of(codec_entry const& entry) {
  if (entry.gpu == nullptr)
    fail(errc::invalid_argument, "the ", entry.name, " codec runs only on the CPU");
  return *entry.gpu;
}

void decode_on_gpu(codec_entry const& entry, std::span<decode_request> requests,
                   codec_call const& call) {
  std::size_t for_gpu = 0;
  for (decode_request& request : requests) {
    if (needs_the_cpu(entry, request.is_trusted)) {
      decode_through_the_host(entry, request, call);
      continue;
    }
    align_frame(gpu_backend(call.ordinal), request.frame, entry, call);
    if (decode_request& place = requests[for_gpu++]; &place != &request) place = request;
  }
  if (for_gpu != 0) gpu_driver_of(entry).decode(requests.first(for_gpu), call);
}

void decode_on_gpu(foreign_chunks const& batch, bool is_trusted, codec_call const& call) {
  codec_entry const& entry = entry_of(batch.format);
  if (needs_the_cpu(entry, is_trusted)) {
    return through_the_host(entry, batch.chunks, batch.outs, call,
                            [&](auto const& inputs, auto const& outputs, codec_call const& on_cpu) {
                              entry.cpu->decode_chunks({batch.format, inputs, outputs}, on_cpu);
                            });
  }
  std::vector<const_memory_span> chunks;
  std::vector<memory_span> outs;
  for (std::size_t i = 0; i < batch.chunks.size(); ++i) {
    if (batch.chunks[i].size == 0) continue;  // its output is empty too
    chunks.push_back(batch.chunks[i]);
    outs.push_back(batch.outs[i]);
  }
  if (chunks.empty()) return;
  chunk_alignments const alignments = gpu_driver_of(entry).alignments(batch.format);
  bounce_buffers const in{std::span{std::as_const(chunks)}, is_out_of_reach(alignments.chunk, call),
                          in_scratch(call)};
  bounce_buffers const out{std::span{std::as_const(outs)}, is_out_of_reach(alignments.out, call),
                           in_scratch(call)};
  std::ignore = in.fill(call);
  gpu_driver_of(entry).decode_chunks({batch.format, in.inputs(), out.outputs()}, call);
  std::ignore = out.deliver(call);
}

}  // namespace gapless::detail
