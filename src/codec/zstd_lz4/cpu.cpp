#include "codec/zstd_lz4/cpu.hpp"

#include "codec/zstd_lz4/libraries.hpp"
#include "core/fail.hpp"
#include "core/thread_pool.hpp"
#include "frame/ordered_offsets.hpp"
#include "frame/verify.hpp"

namespace gapless::detail::zstd_lz4 {
namespace {

/// A thread takes chunks in ranges of about this size.
constexpr u32 range_bytes = 256 << 10;

/// Returns the chunk's length, and pads it.
u32 encode_chunk(host_coder& coder, codec method, std::span<u8 const> plain, u8* room) {
  stored_chunk const stored{method, static_cast<u32>(plain.size())};
  auto bytes = static_cast<u32>(coder.compress(plain, {room, stored.bytes() - 1}));
  if (bytes == 0) {
    bytes = stored.bytes();
    for (u32 at = 0; at < bytes; ++at) room[at] = stored.byte_at(at, plain.data());
  }
  std::memset(room + bytes, 0, round_up(bytes, vec_bytes) - bytes);
  return bytes;
}

/// Calls decode(coder, i) for each i below `count`.
template <class Decode>
void decode_in_ranges(codec method, u64 count, u64 bytes, unsigned threads, Decode const& decode) {
  u64 const each = max<u64>(count / ceil_div(bytes + 1, range_bytes), 1);
  parallel_for_ranges(count, each, threads, [&](u64 first, u64 end) {
    host_coder coder{method};
    for (u64 i = first; i < end; ++i) decode(coder, i);
  });
}

}  // namespace

void encode_on_cpu(encode_job const& job, unsigned threads) {
  frame_layout const& layout = job.layout;
  u64 const each = ceil_div(range_bytes, layout.plain_bytes);
  u64 const ranges = ceil_div(layout.chunks(), each);
  u64 const room =
      each * round_up(stored_chunk{layout.method, layout.bytes_in(0)}.bytes(), vec_bytes);
  store(job.frame + layout.chunks_at() - 8, u64{0});

  // A range that fails still takes its place, so a later one never waits in vain.
  ordered_offsets offsets{ranges, 0};
  parallel_for(ranges, threads, [&](std::size_t range) {
    std::vector<index_entry> entries;
    std::unique_ptr<u8[]> coded;
    u64 bytes = 0;
    try {
      host_coder coder{layout.method};
      coded = std::make_unique_for_overwrite<u8[]>(room);
      for (u64 i = range * each; i < min((range + 1) * each, layout.chunks()); ++i) {
        std::span const plain{job.input + i * layout.plain_bytes, layout.bytes_in(i)};
        entries.push_back({bytes, encode_chunk(coder, layout.method, plain, &coded[bytes])});
        bytes += round_up(entries.back().bytes, vec_bytes);
      }
    } catch (...) {
      offsets.take(range, 0);
      throw;
    }
    u64 const start = offsets.take(range, bytes);
    std::memcpy(job.frame + layout.chunks_at() + start, coded.get(), bytes);
    for (u64 i = range * each; index_entry const& entry : entries)
      store(job.frame + layout.entry_at(i++),
            index_entry{start + entry.offset, entry.bytes}.pack());
  });

  u64 const frame_bytes = layout.chunks_at() + offsets.end();
  write_header(serial_warp{}, job.frame, job.descriptor.words, layout.header_bytes, frame_bytes,
               checksum_on_cpu(job.frame, layout.header_bytes, frame_bytes, threads));
  if (job.length != nullptr) *job.length = frame_bytes;
}

void decode_on_cpu(decode_job const& job, unsigned threads) {
  frame_layout const& layout = job.layout;
  parsed_header const header = check_header(serial_warp{}, job.frame);
  raise_frame_fault(header.fault);
  decode_in_ranges(
      layout.method, job.end - job.first, job.out_bytes(), threads, [&](host_coder& coder, u64 i) {
        auto const entry =
            index_entry::unpack(load<u64>(job.frame.bytes + layout.entry_at(job.first + i)));
        if (!layout.holds(entry, header.frame_bytes) ||
            !coder.decompress({job.frame.bytes + layout.chunks_at() + entry.offset, entry.bytes},
                              {job.out + i * layout.plain_bytes, layout.bytes_in(job.first + i)})) {
          raise_frame_fault(errc::corrupt);
        }
      });
}

void decode_chunks_on_cpu(codec method, std::span<const_memory_span const> chunks,
                          std::span<memory_span const> outs, unsigned threads) {
  u64 bytes = 0;
  for (memory_span const out : outs) bytes += out.size;
  decode_in_ranges(method, chunks.size(), bytes, threads, [&](host_coder& coder, u64 i) {
    if (chunks[i].size == 0) return;  // its output is empty too
    if (coder.decompress({static_cast<u8 const*>(chunks[i].data), chunks[i].size},
                         {static_cast<u8*>(outs[i].data), outs[i].size})) {
      return;
    }
    fail(errc::corrupt, "chunk ", i, " is not ",
         method == codec::zstd ? "Zstd data" : "an LZ4 block", " that decodes to ", outs[i].size,
         " bytes");
  });
}

}  // namespace gapless::detail::zstd_lz4
