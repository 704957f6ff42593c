// The signatures are those of the published headers of releases 5.3 and 6.

#include "codec/zstd_lz4/nvcomp.hpp"

#include <cstdlib>

#include "core/library_paths.hpp"
#include "core/loaded_library.hpp"

namespace gapless::detail::zstd_lz4 {

using std::size_t;
using stream_handle = CUstream_st*;

/// Every kind of options has this size, and all zeros is its default.
struct defaults {
  u32 words[16];
};

/// The first word of a decoder's options chooses its back end, and 2 is CUDA. Left to itself,
/// nvCOMP prefers Blackwell's hardware engine, which reports success even for a damaged chunk.
constexpr defaults decode_with_kernels{{2}};

struct alignments {
  size_t input;
  size_t output;
  size_t scratch;
};

namespace {

loaded_library load_nvcomp() {
  constexpr char const* user = "zstd or lz4 on a GPU";
  constexpr char const* remedy =
      "pip install 'gapless[nvcomp]', or set GAPLESS_NVCOMP to the path of libnvcomp.so.6 or .5";
  char const* const chosen = std::getenv("GAPLESS_NVCOMP");  // NOLINT(concurrency-mt-unsafe)
  if (chosen != nullptr && *chosen != '\0') return {user, chosen, remedy};
  return {user, find_library({"libnvcomp.so.6", "libnvcomp.so.5"}), remedy};
}

void check(int status, char const* doing) {
  if (status != 0) fail(errc::cuda, "nvCOMP failed with status ", status, " while ", doing);
}

}  // namespace

/// Asks how much scratch a batch needs. Release 5 has another name for that, and takes no stream.
class size_query {
 public:
  size_query(loaded_library const& from, std::string const& name) {
    if (from.has(name)) {
      on_stream_ = from[name];
    } else {
      without_stream_ = from[name + "Async"];
    }
  }

  std::span<u8> scratch_for(defaults const& options, batch_shape const& most, call_memory& memory,
                            stream_ref stream) const {
    size_t bytes = 0;
    check(on_stream_ != nullptr
              ? on_stream_(most.count, most.largest_bytes, options, &bytes, most.total_bytes,
                           stream.get())
              : without_stream_(most.count, most.largest_bytes, options, &bytes, most.total_bytes),
          "sizing its scratch");
    return {bytes == 0 ? nullptr : static_cast<u8*>(memory.scratch(bytes)), bytes};
  }

 private:
  int (*on_stream_)(size_t, size_t, defaults, size_t*, size_t, stream_handle) = nullptr;
  int (*without_stream_)(size_t, size_t, defaults, size_t*, size_t) = nullptr;
};

struct nvcomp::calls {
  explicit calls(char const* name) : prefix{std::string{"nvcompBatched"} + name} {
    int (*const ask)(defaults, alignments*) = from[prefix + "DecompressGetRequiredAlignments"];
    check(ask(decode_with_kernels, &decoding), "stating its alignments");
  }

  std::string prefix;
  loaded_library from = load_nvcomp();
  int (*most_bytes)(size_t, defaults, size_t*) = from[prefix + "CompressGetMaxOutputChunkSize"];
  size_query compress_scratch{from, prefix + "CompressGetTempSize"};
  size_query decompress_scratch{from, prefix + "DecompressGetTempSize"};
  int (*compress)(u8 const* const*, u64 const*, size_t, size_t, void*, size_t, u8* const*, u64*,
                  defaults, i32*, stream_handle) = from[prefix + "CompressAsync"];
  int (*decompress)(u8 const* const*, u64 const*, u64 const*, u64*, size_t, void*, size_t,
                    u8* const*, defaults, i32*, stream_handle) = from[prefix + "DecompressAsync"];
  alignments decoding{};
};

nvcomp const& nvcomp::of(codec method) {
  static calls const all[] = {calls{"Zstd"}, calls{"LZ4"}};
  static nvcomp const zstd{all[0]};
  static nvcomp const lz4{all[1]};
  return method == codec::zstd ? zstd : lz4;
}

u64 nvcomp::most_chunk_bytes(u64 plain_bytes) const {
  size_t bytes = 0;
  check(calls_.most_bytes(plain_bytes, {}, &bytes), "sizing a chunk");
  return bytes;
}

u64 nvcomp::input_alignment() const { return max<u64>(calls_.decoding.input, 1); }
u64 nvcomp::output_alignment() const { return max<u64>(calls_.decoding.output, 1); }

std::span<u8> nvcomp::compress_scratch(batch_shape const& most, call_memory& memory,
                                       stream_ref stream) const {
  return calls_.compress_scratch.scratch_for({}, most, memory, stream);
}

std::span<u8> nvcomp::decompress_scratch(batch_shape const& most, call_memory& memory,
                                         stream_ref stream) const {
  return calls_.decompress_scratch.scratch_for(decode_with_kernels, most, memory, stream);
}

void nvcomp::compress(chunk_tables const& tables, u64 largest_bytes, std::span<u8> scratch,
                      stream_ref stream) const {
  check(calls_.compress(tables.from, tables.from_bytes, largest_bytes, tables.count, scratch.data(),
                        scratch.size(), tables.to, tables.to_bytes, {}, tables.statuses,
                        stream.get()),
        "compressing");
}

void nvcomp::decompress(chunk_tables const& tables, std::span<u8> scratch,
                        stream_ref stream) const {
  check(calls_.decompress(tables.from, tables.from_bytes, tables.room, tables.to_bytes,
                          tables.count, scratch.data(), scratch.size(), tables.to,
                          decode_with_kernels, tables.statuses, stream.get()),
        "decompressing");
}

}  // namespace gapless::detail::zstd_lz4
