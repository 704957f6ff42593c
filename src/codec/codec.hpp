// What a codec provides: one `codec_entry`, which registry.cpp lists (docs/architecture.md, "Adding
// a codec").
//
// The rest of gapless learns all that it knows of a codec from that entry. The header, checksum,
// argument checks, staging copies, lifetimes, files and the store are then the same for every
// codec.
#pragma once

#include <span>
#include <vector>

#include "codec/options.hpp"
#include "core/product.hpp"
#include "core/strides.hpp"
#include "frame/fault.hpp"
#include "frame/header.hpp"
#include "gapless/device.hpp"
#include "gapless/memory_span.hpp"
#include "memory/call_memory.hpp"
#include "simt/reals.hpp"

namespace gapless::detail {

// -- Drivers -----------------------------------------------------------------------------------

/// What an encoder is told of the larger array that its input is a slab of.
struct whole_array {
  /// Unless null, a relative bound is a fraction of this range and not of the input's own. A paged
  /// frame also takes its limits from it.
  value_range const* range = nullptr;

  /// Whether the slabs' frames may go to `codec_entry::join`. The encoder then makes no choice for
  /// the frame as a whole, since the other slabs might choose otherwise.
  bool may_be_joined = false;
};

/// One array to compress. All of it has been checked, and its layout is one that the codec takes.
struct encode_request {
  descriptor desc;
  strided_array input;  ///< `input.data` points to its first value.
  u8* frame;            ///< Holds `codec_sizes::most_frame_bytes`, at any alignment.
  u64* length;          ///< Receives the frame's length, unless null.
  whole_array whole;

  u8 const* reference = nullptr;  ///< For a codec that `takes_reference`. It is dense and aligned.
};

/// One frame to decompress. The frame's bytes have not been checked, but all else has.
struct decode_request {
  descriptor desc;
  expected_frame frame;
  strided_array out;

  /// For a codec that `selects_regions`: what `out` receives, or nothing for the whole array. Only
  /// a batch of one has a region or a level.
  region part;
  u32 level;

  /// For any other codec: `out` receives the array's bytes in [first_byte, end_byte), densely.
  u64 first_byte;
  u64 end_byte;

  bool is_trusted;  ///< See `codec_capabilities::untrusted_reason`.

  /// As in `encode_request`. It is either `out.data` or apart from it. If `out.data` is null, the
  /// driver only checks that this is the frame's reference.
  u8 const* reference = nullptr;
};

/// Contiguous indices along an array's first axis, on the driver's device. Their values are
/// unchecked.
struct gather_indices {
  void const* data;
  u64 count;
  u64 limit;  ///< The extent of that axis. A negative index reads as one above it.
  bool is_int64;

  [[nodiscard]] GAPLESS_INLINE u64 at(u64 i) const {
    return static_cast<u64>(is_int64 ? static_cast<i64 const*>(data)[i]
                                     : i64{static_cast<i32 const*>(data)[i]});
  }

  /// So many of them, from the one at `first`.
  [[nodiscard]] gather_indices part(u64 first, u64 how_many) const {
    return {static_cast<u8 const*>(data) + first * (is_int64 ? 8 : 4), how_many, limit, is_int64};
  }
};

/// The parts of a frame's array that some indices pick, none of them empty. An index that is out of
/// range is a fault of `errc::invalid_argument`.
struct gather_request {
  descriptor desc;
  expected_frame frame;
  gather_indices indices;
  u8* out;  ///< Dense, and aligned for the dtype.
};

/// A product with the matrix in a frame. No extent is 0, and each row of x is aligned to 16 bytes.
struct product_request {
  descriptor desc;
  expected_frame frame;
  product_operands product;

  /// If there are any, the frame holds a stack of matrices, and these pick one for each token. An
  /// index that is out of range is a fault of `errc::invalid_argument`.
  gather_indices experts{};
};

/// Chunks in a standard format that another tool wrote. Each must fill its output exactly.
struct foreign_chunks {
  codec format;
  std::span<const_memory_span const> chunks;
  std::span<memory_span const> outs;
};

/// What a GPU driver asks of the addresses of `foreign_chunks`.
struct chunk_alignments {
  u64 chunk;
  u64 out;
};

/// Where a driver works. The CPU uses the first two members, and a GPU all but `threads`.
struct codec_call {
  call_memory& memory;
  unsigned threads = 1;
  int ordinal = -1;  ///< That GPU is current.
  stream_ref stream{};
  fault_sink faults{};
};

/// A codec on one kind of device. No batch is empty.
///
/// A CPU driver has finished when it returns, and throws what it finds in a frame. A GPU driver
/// only enqueues: it never waits, takes memory from `codec_call::memory` alone, so that a graph can
/// capture it, and its kernels report to `codec_call::faults`.
struct codec_driver {
  /// Loads the kernels onto a GPU, since a first launch would wait for other streams to do that.
  void (*load)(int ordinal) = nullptr;

  void (*encode)(std::span<encode_request const>, codec_call const&) = nullptr;
  void (*decode)(std::span<decode_request const>, codec_call const&) = nullptr;

  /// For a codec with an error bound: writes what `whole_array::range` points to.
  void (*find_range)(descriptor const&, strided_array const&, value_range*,
                     codec_call const&) = nullptr;

  /// For a codec that can decode rows by their indices.
  void (*gather)(gather_request const&, codec_call const&) = nullptr;

  /// For a codec that can multiply without decoding to memory. If `why_not_multiply` returns a
  /// reason, the caller decodes and multiplies instead, and the trace gives that as a fallback.
  void (*multiply)(product_request const&, codec_call const&) = nullptr;
  char const* (*why_not_multiply)(product_operands const&, bool has_experts, int ordinal) = nullptr;

  /// For a codec whose chunks are in a standard format. Only a GPU driver has the second.
  void (*decode_chunks)(foreign_chunks const&, codec_call const&) = nullptr;
  chunk_alignments (*alignments)(codec format) = nullptr;
};

// -- The entry ---------------------------------------------------------------------------------

/// The defaults are those of the simplest codec: it reads and writes whole, dense arrays of bytes.
struct codec_capabilities {
  /// Whether it reads and writes any strides in place. The values must then be aligned for their
  /// dtype. Otherwise an array that is not dense, or not aligned to `alignment`, passes through a
  /// staging copy, and the trace gives `staging_reason` as a fallback.
  bool takes_strides = false;
  u32 alignment = 1;  ///< At most 16. A GPU driver's `decode` also gets a frame that is so aligned.
  char const* staging_reason = "this codec takes a region or a strided array through a dense copy";

  /// Whether `decode` takes `decode_request::part`. Otherwise a region passes through a staging
  /// copy.
  bool selects_regions = false;

  /// Whether `decode` takes a `decode_request::level` above 0.
  bool has_previews = false;

  /// Whether each call on its frames needs a second array, of the same dtype and shape.
  bool takes_reference = false;

  /// Whether both drivers write the same frame for an array, byte for byte.
  bool same_bytes_everywhere = true;

  /// Whether `codec_sizes` states its scratch, which a store needs to keep to its budget.
  bool states_scratch = true;

  /// Unless null, its GPU decoder is safe only on valid bytes. Bytes that are not trusted then go
  /// to the CPU driver, and the trace gives this as a fallback.
  char const* untrusted_reason = nullptr;
};

/// What follows from a descriptor alone.
struct codec_sizes {
  u64 least_frame_bytes;  ///< The header, and all else that has the same size in every such frame.
  u64 most_frame_bytes;

  /// The most that either driver asks of `call_memory::scratch` for this array alone, in one piece.
  u64 encoder_scratch_bytes = 0;
  u64 decoder_scratch_bytes = 0;
};

/// How a codec cuts an array into the boxes of values that it codes independently.
struct tiling {
  shape edges;  ///< The extents of one box: 1 along an axis that boxes do not span.

  /// Whether the boxes are large, and stretch to share the array's extents evenly, as the wavelet
  /// codec's bricks do. Otherwise they are small tiles of a fixed size.
  bool fits_the_array = false;
};

/// A frame in host memory whose header and checksum have been checked. `bytes` ends where it does.
struct host_frame {
  descriptor desc;
  std::span<u8 const> bytes;

  [[nodiscard]] u32 version() const;
};

struct codec_entry {
  codec id;
  char const* name;
  option_format const& options = no_options;
  codec_capabilities can{};
  codec_sizes (*sizes_of)(descriptor const&) = nullptr;

  /// Codecs that have the same `cpu` driver have the same `gpu` one, and a batch that mixes them
  /// reaches it in one call. Without a `gpu` driver, a call on a GPU is an error.
  codec_driver const* cpu = nullptr;
  codec_driver const* gpu = nullptr;

  // The rest is optional.

  /// For a codec that does not select regions: it can decode any run of whole units of this many
  /// bytes. By default it decodes the whole array.
  u64 (*decode_unit_bytes)(descriptor const&) = nullptr;

  /// Where slabs are best cut. By default, anywhere.
  tiling (*tiling_of)(shape const&) = nullptr;

  /// Whether `join` takes a slab that starts after `values_before` of the whole array's values.
  bool (*can_join)(shape const& whole, shape const& slab, u64 values_before) = nullptr;

  /// Makes one frame of the frames of an array's slabs, in C order, without decoding them. Returns
  /// nothing if it cannot.
  std::vector<std::byte> (*join)(descriptor const& whole,
                                 std::span<host_frame const> parts) = nullptr;

  /// For a codec that takes a bound: the entry that serves in its place when none is given.
  codec_entry const* without_bound = nullptr;
};

/// For `codec_entry::gpu`, whose driver exists only in a build with CUDA.
#if GAPLESS_WITH_CUDA
#define GAPLESS_IF_CUDA(driver) (driver)
#else
#define GAPLESS_IF_CUDA(driver) nullptr
#endif

}  // namespace gapless::detail
