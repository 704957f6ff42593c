// The `zstd` and `lz4` codecs on a GPU. nvCOMP's batched calls code the chunks. These kernels build
// the tables of pointers and sizes that it takes, and gather its results, all in device memory, so
// the host never waits for a size.
//
//   encode  list_plain_chunks, nvCOMP, pack_chunks; at the end, finalize_chunk_frame
//   decode  list_coded_chunks, nvCOMP, check_decoded_chunks
//
// nvCOMP writes each chunk into a scratch slot of the worst-case size. pack_chunks compacts the
// slots into the frame (format.hpp), at offsets from a decoupled look-back prefix sum
// (simt/lookback_scan.cuh). A large array repeats the steps in rounds, which limits the scratch.
//
// Invariants
//   - A chunk that nvCOMP fails on, or does not shrink, is written as a `stored_chunk`, so the
//     frame never exceeds its worst-case size.
//   - When decoding a frame, nvCOMP is never given a chunk that lies outside it. The contents of a
//     chunk are not checked before nvCOMP reads them.

#include <vector>

#include "codec/zstd_lz4/gpu.hpp"
#include "codec/zstd_lz4/nvcomp.hpp"
#include "frame/fault.cuh"
#include "simt/atomic_word.hpp"
#include "simt/launch.cuh"
#include "simt/lookback_scan.cuh"

namespace gapless::detail::zstd_lz4 {
namespace {

constexpr u32 block_threads = 256;
constexpr u64 round_bytes = u64{256} << 20;
constexpr u64 round_chunks = 1 << 16;

launch_shape threads_for(u64 count) {
  return {grid_size(ceil_div(count, block_threads)), block_threads};
}

GAPLESS_INLINE u32 thread_index() { return blockIdx.x * block_threads + threadIdx.x; }

/// The shape of the largest round that is needed to code `chunks` chunks.
batch_shape round_of(frame_layout const& layout, u64 chunks) {
  u64 const count = min(min(chunks, round_chunks), round_bytes / layout.plain_bytes);
  return {static_cast<u32>(count), layout.bytes_in(0), count * layout.bytes_in(0)};
}

void* table_memory(u32 count, call_memory& memory) {
  return memory.scratch(count * chunk_tables::bytes_a_chunk);
}

// -- Encoding ----------------------------------------------------------------------------------

/// In scratch memory, this is followed by the scan's status word for each chunk. All start at zero.
struct encode_progress {
  u64 chunk_counter;
  u64 checksum;
  u64 bytes;
};

__global__ void list_plain_chunks(encode_job job, chunk_tables tables, u64 first, u8* slots,
                                  u64 slot_bytes) {
  u32 const i = thread_index();
  if (i >= tables.count) return;
  tables.from[i] = job.input + (first + i) * job.layout.plain_bytes;
  tables.from_bytes[i] = job.layout.bytes_in(first + i);
  tables.to[i] = slots + i * slot_bytes;
}

/// Each warp copies one chunk into the frame and writes its index entry. It takes the chunk from an
/// atomic counter, which guarantees the scan's forward progress.
__global__ void __launch_bounds__(block_threads)
    pack_chunks(encode_job job, chunk_tables tables, u64 first, encode_progress* progress) {
  if (thread_index() / warp_lanes >= tables.count) return;
  u32 const lane = gpu_warp::lane();
  auto* const counter = reinterpret_cast<unsigned long long*>(&progress->chunk_counter);
  u64 const index = gpu_warp::broadcast_lane0(lane == 0 ? atomicAdd(counter, 1) : 0);
  u64 const i = index - first;
  frame_layout const& layout = job.layout;
  stored_chunk const stored{layout.method, layout.bytes_in(index)};
  bool const is_coded = tables.statuses[i] == 0 && tables.to_bytes[i] - 1 < stored.bytes() - 1;
  u32 const bytes = is_coded ? static_cast<u32>(tables.to_bytes[i]) : stored.bytes();
  u32 const padded = round_up(bytes, vec_bytes);

  lookback_scan const scan{reinterpret_cast<u64*>(progress + 1)};
  scan.publish_aggregate(static_cast<u32>(index), padded);
  u64 const offset = scan.exclusive_prefix(static_cast<u32>(index), padded);
  u8 const* const source = is_coded ? tables.to[i] : tables.from[i];
  u64 partial_checksum = 0;
  for (u32 at = lane * vec_bytes; at < padded; at += warp_lanes * vec_bytes) {
    vec16 value{};
    if (is_coded) {
      value =
          at + vec_bytes <= bytes ? load_vec(source + at) : load_partial(source + at, bytes - at);
    } else {
      GAPLESS_UNROLL
      for (u32 j = 0; j < vec_bytes; ++j) put_element<1>(value, j, stored.byte_at(at + j, source));
    }
    store_vec(job.frame + layout.chunks_at() + offset + at, value);
    partial_checksum += vec_checksum(value, layout.chunks_at() + offset + at);
  }
  partial_checksum = gpu_warp::sum([&](u32) { return partial_checksum; });
  if (lane != 0) return;
  u64 const entry = index_entry{offset, bytes}.pack();
  store_u64(job.frame + layout.entry_at(index), entry);
  atomic_word::add(progress->checksum,
                   partial_checksum + word_checksum(entry, layout.entry_at(index) / 8));
  if (index + 1 == layout.chunks()) progress->bytes = offset + padded;
}

__global__ void finalize_chunk_frame(__grid_constant__ encode_job const job,
                                     encode_progress const* progress) {
  frame_layout const& layout = job.layout;
  u64 const padding_at = layout.entry_at(layout.chunks());
  bool const is_padded = padding_at != layout.chunks_at();
  u64 const frame_bytes = layout.chunks_at() + progress->bytes;
  write_header(gpu_warp{}, job.frame, job.descriptor.words, layout.header_bytes, frame_bytes,
               progress->checksum + (is_padded ? word_checksum(0, padding_at / 8) : 0));
  if (threadIdx.x != 0) return;
  if (is_padded) store_u64(job.frame + padding_at, 0);
  if (job.length != nullptr) *job.length = frame_bytes;
}

// -- Decoding ----------------------------------------------------------------------------------

/// An empty Zstd frame and an empty LZ4 block. nvCOMP gets one in place of a chunk that is out of
/// bounds, and the wrong decoded size then reports the damage.
alignas(16) __device__ u8 empty_chunks[2][16] = {{0x28, 0xB5, 0x2F, 0xFD, 0x20, 0, 1, 0, 0}, {0}};

__global__ void list_coded_chunks(decode_job job, chunk_tables tables, u64 first,
                                  fault_sink faults) {
  parsed_header const header = check_header(gpu_warp{}, job.frame);
  u32 const i = thread_index();
  if (i == 0 && header.fault != errc::ok) report(faults, job.frame.owner, header.fault);
  if (i >= tables.count) return;
  frame_layout const& layout = job.layout;
  auto const entry = index_entry::unpack(load_u64(job.frame.bytes + layout.entry_at(first + i)));
  bool const is_valid = header.fault == errc::ok && layout.holds(entry, header.frame_bytes);
  bool const is_zstd = layout.method == codec::zstd;
  tables.from[i] = is_valid ? job.frame.bytes + layout.chunks_at() + entry.offset
                            : empty_chunks[is_zstd ? 0 : 1];
  tables.from_bytes[i] = is_valid ? entry.bytes : is_zstd ? 9 : 1;
  tables.to[i] = job.out + (first + i - job.first) * layout.plain_bytes;
  tables.room[i] = layout.bytes_in(first + i);
}

/// Reports a fault if nvCOMP failed on any chunk, or decoded one to the wrong size.
__global__ void check_decoded_chunks(chunk_tables tables, fault_sink faults, u32 owner) {
  u32 const i = thread_index();
  bool const is_wrong =
      i < tables.count && (tables.statuses[i] != 0 || tables.to_bytes[i] != tables.room[i]);
  if (gpu_warp::ballot([&](u32) { return is_wrong; }) != 0 && gpu_warp::lane() == 0)
    report(faults, owner, errc::corrupt);
}

}  // namespace

void load_kernels() {
  load_kernel(list_plain_chunks);
  load_kernel(pack_chunks);
  load_kernel(finalize_chunk_frame);
  load_kernel(list_coded_chunks);
  load_kernel(check_decoded_chunks);
}

void encode_on_gpu(encode_job const& job, call_memory& memory, stream_ref stream) {
  nvcomp const& library = nvcomp::of(job.layout.method);
  u32 const chunks = grid_size(job.layout.chunks());
  u64 const zeroed = sizeof(encode_progress) + u64{chunks} * sizeof(u64);
  auto* const progress = static_cast<encode_progress*>(memory.scratch(zeroed));
  check_cuda(cudaMemsetAsync(progress, 0, zeroed, stream.get()), "clearing scratch");
  if (chunks != 0) {
    batch_shape const most = round_of(job.layout, chunks);
    u64 const slot_bytes = round_up(library.most_chunk_bytes(most.largest_bytes), vec_bytes);
    auto* const slots = static_cast<u8*>(memory.scratch(most.count * slot_bytes));
    void* const listed = table_memory(most.count, memory);
    std::span<u8> const scratch = library.compress_scratch(most, memory, stream);
    for (u32 first = 0; first < chunks; first += most.count) {
      auto const tables = chunk_tables::in(listed, min(chunks - first, most.count));
      launch(list_plain_chunks, threads_for(tables.count), stream, job, tables, first, slots,
             slot_bytes);
      library.compress(tables, most.largest_bytes, scratch, stream);
      launch(pack_chunks, threads_for(u64{tables.count} * warp_lanes), stream, job, tables, first,
             progress);
    }
  }
  launch(finalize_chunk_frame, {1, warp_lanes}, stream, job, progress);
}

void decode_on_gpu(decode_job const& job, fault_sink faults, call_memory& memory,
                   stream_ref stream) {
  nvcomp const& library = nvcomp::of(job.layout.method);
  if (job.first == job.end)
    return launch(list_coded_chunks, {1, warp_lanes}, stream, job, {}, 0, faults);
  batch_shape const most = round_of(job.layout, job.end - job.first);
  void* const listed = table_memory(most.count, memory);
  std::span<u8> const scratch = library.decompress_scratch(most, memory, stream);
  for (u64 first = job.first; first < job.end; first += most.count) {
    auto const tables =
        chunk_tables::in(listed, static_cast<u32>(min<u64>(job.end - first, most.count)));
    launch(list_coded_chunks, threads_for(tables.count), stream, job, tables, first, faults);
    library.decompress(tables, scratch, stream);
    launch(check_decoded_chunks, threads_for(tables.count), stream, tables, faults,
           job.frame.owner);
  }
}

void decode_chunks_on_gpu(codec method, std::span<const_memory_span const> chunks,
                          std::span<memory_span const> outs, fault_sink faults, call_memory& memory,
                          stream_ref stream) {
  nvcomp const& library = nvcomp::of(method);
  batch_shape all{grid_size(chunks.size()), 0, 0};
  std::vector<u64> words(ceil_div(all.count * chunk_tables::bytes_a_chunk, sizeof(u64)));
  auto const on_host = chunk_tables::in(words.data(), all.count);
  for (u32 i = 0; i < all.count; ++i) {
    on_host.from[i] = static_cast<u8 const*>(chunks[i].data);
    on_host.from_bytes[i] = chunks[i].size;
    on_host.to[i] = static_cast<u8*>(outs[i].data);
    on_host.room[i] = outs[i].size;
    all.largest_bytes = max<u64>(all.largest_bytes, outs[i].size);
    all.total_bytes += outs[i].size;
  }
  auto const tables = chunk_tables::in(const_cast<u64*>(memory.upload(words)), all.count);
  library.decompress(tables, library.decompress_scratch(all, memory, stream), stream);
  launch(check_decoded_chunks, threads_for(all.count), stream, tables, faults, 0);
}

}  // namespace gapless::detail::zstd_lz4
