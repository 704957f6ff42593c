// The entry point: compress, decompress and verify on one device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "gapless/array.hpp"
#include "gapless/compressed_array.hpp"
#include "gapless/descriptor.hpp"
#include "gapless/device.hpp"
#include "gapless/measurement.hpp"
#include "gapless/memory.hpp"
#include "gapless/memory_span.hpp"

namespace gapless {

namespace detail {
class backend;
}

/// Where a context gets its memory, and how many threads it uses.
struct context_options {
  /// Allocates frames and scratch. The default is gapless's stream-ordered pool on a GPU, and the
  /// C++ heap on the CPU.
  std::shared_ptr<gapless::allocator> allocator{};

  /// The most threads that one call on the CPU uses. 0 means every core that the process may use.
  /// The limit of `set_threads` holds too.
  unsigned threads = 0;
};

/// A frame in the caller's memory, at any alignment. `bytes` may run past the frame's end.
struct frame_view {
  std::span<std::byte const> bytes{};
  gapless::descriptor descriptor{};

  /// Whether a GPU may decode a `zstd` or `lz4` frame. See `compressed_array::is_trusted`.
  bool is_trusted = false;
};

/// Where the caller wants a frame written.
struct frame_slot {
  /// This must hold at least `max_frame_bytes`, and may have any alignment.
  std::span<std::byte> bytes{};

  /// If it is not null, this receives the frame's length, in stream order. On a GPU it must point
  /// to device memory or to mapped host memory.
  std::uint64_t* length = nullptr;
};

/// The array that `codec::difference` stores the changes from. Every call on such a frame needs it,
/// with the frame's dtype and shape, and no other codec takes one. The frame holds its checksum,
/// and another array is the error `errc::reference_mismatch`.
///
/// The output of a decode may be the reference itself, which is then updated in place. A wrong
/// reference is left as it was.
using optional_reference = std::optional<array_view>;

/// What `context::find_bound` is to reach. Give exactly one of the two.
struct bound_target {
  std::optional<double> ratio{};  ///< The array's size over the frame's.
  std::optional<double> psnr{};   ///< As in `error_stats`.
};

/// Does the work of gapless on one device, which need not be the current one. Any number of threads
/// may share a context, and copies of it are cheap.
///
/// Unless a call says otherwise:
///
/// Ordering  On a GPU, the call runs after the work already on `stream`. It never waits for the
///           device, copies nothing to the host, and may be captured into a CUDA graph. On the CPU,
///           the call has finished when it returns.
/// Lifetime  The caller must keep the memory of its arrays and frames valid until `stream` has
///           passed the call. The spans and views that describe that memory are read before the
///           call returns, so they may be temporaries.
/// Result    Every device writes the same frame, byte for byte, except under `zstd` and `lz4`.
///           Under every codec, each device decodes the frames of all the others.
/// Errors    An error that the host can see throws `gapless::error` before anything is enqueued. An
///           error that a GPU finds in a frame is thrown once, by `check` or by
///           `compressed_array::wait`, and the output of that decode is unspecified. On the CPU,
///           the call itself throws it.
/// Trust     A GPU decodes `zstd` and `lz4` with nvCOMP, which does not check its input. Bytes that
///           are not trusted are therefore decoded on the CPU. That is a fallback, and it waits for
///           `stream`.
class context {
 public:
  /// The first context on a GPU loads the kernels and sets up the memory pools. That may wait for
  /// the device, so create it at start-up. Throws `errc::no_gpu` if there is no such GPU.
  explicit context(gapless::device device, context_options const& context_opts = {});

  [[nodiscard]] gapless::device device() const noexcept;

  /// Allocates memory from this context's allocator, for use on `stream`. The memory is freed on
  /// the same stream, which must therefore outlive the buffer.
  [[nodiscard]] buffer allocate(std::size_t bytes, stream_ref stream) const;

  // -- Frames that gapless owns --------------------------------------------------------------

  /// Compresses into a new buffer of `max_frame_bytes`. No memory is saved until `compact` copies
  /// the frame into a buffer that fits it. Throws `errc::invalid_argument` if the options do not
  /// suit each other or the dtype, and `errc::missing_library` if `zstd` or `lz4` needs a library
  /// that is not installed.
  [[nodiscard]] compressed_array compress(array_view const& input, options const& opts,
                                          stream_ref stream,
                                          optional_reference const& reference = {}) const;

  /// Replaces the frame in `into`, whose descriptor must be that of `input`. Throws
  /// `errc::buffer_too_small` if its capacity is under `max_frame_bytes`.
  void compress_into(array_view const& input, compressed_array const& into, stream_ref stream,
                     optional_reference const& reference = {}) const;

  /// Decodes the whole array, or `part` of it, into `out`, which must have the matching dtype and
  /// shape. It does not check the checksum, so a damaged frame may decode to wrong values. But no
  /// frame can make it fault, hang or access memory outside its buffers.
  ///
  /// With a `level` above 0, it decodes only the coarse bands of a `wavelet` frame, and gives a
  /// smoothed preview whose shape is `shape_at_level`. The error bound does not hold for a preview,
  /// and `part` then selects a part of the preview.
  ///
  /// Damage that the decoder meets is `errc::truncated` or `errc::corrupt`. The descriptor or the
  /// reference of another frame is `errc::descriptor_mismatch` or `errc::reference_mismatch`.
  void decompress(compressed_array const& frame, mutable_array_view const& out, stream_ref stream,
                  region part = {}, unsigned level = 0,
                  optional_reference const& reference = {}) const;

  /// Checks the frame's header and checksum, and the reference if one is given. The errors are
  /// those of `decompress`, and `errc::checksum_mismatch`.
  void verify(compressed_array const& frame, stream_ref stream,
              optional_reference const& reference = {}) const;

  /// The batch forms of the calls above. With `lossless`, `lorenzo`, `cosine` and `difference`, the
  /// number of kernel launches does not depend on the number of arrays. With the other codecs, each
  /// array takes its own launches. The items run in any order, so it is an error for an output to
  /// overlap another item's input or output. There is one reference for each item, or none at all.
  [[nodiscard]] std::vector<compressed_array> compress_many(
      std::span<array_view const> inputs, options const& opts, stream_ref stream,
      std::span<array_view const> references = {}) const;
  void compress_many_into(std::span<array_view const> inputs,
                          std::span<compressed_array const> into, stream_ref stream,
                          std::span<array_view const> references = {}) const;
  void decompress_many(std::span<compressed_array const> frames,
                       std::span<mutable_array_view const> outs, stream_ref stream,
                       std::span<array_view const> references = {}) const;

  // -- Frames that the caller owns -----------------------------------------------------------

  /// The same calls on frames in the caller's memory. gapless does not track work on such a frame,
  /// so the caller must order a decode after the call that wrote the frame. A slot that is smaller
  /// than `max_frame_bytes` throws `errc::buffer_too_small`.
  void compress(array_view const& input, options const& opts, frame_slot const& slot,
                stream_ref stream, optional_reference const& reference = {}) const;
  void decompress(frame_view const& frame, mutable_array_view const& out, stream_ref stream,
                  region part = {}, unsigned level = 0,
                  optional_reference const& reference = {}) const;
  void verify(frame_view const& frame, stream_ref stream,
              optional_reference const& reference = {}) const;
  void compress_many(std::span<array_view const> inputs, options const& opts,
                     std::span<frame_slot const> slots, stream_ref stream,
                     std::span<array_view const> references = {}) const;
  void decompress_many(std::span<frame_view const> frames, std::span<mutable_array_view const> outs,
                       stream_ref stream, std::span<array_view const> references = {}) const;

  // -- Other tools' chunks -------------------------------------------------------------------

  /// Decodes Zstd frames or LZ4 blocks. Each output must have exactly the decoded size of its
  /// chunk. On a GPU, chunks and outputs may be in any kind of memory. An empty chunk with an empty
  /// output is skipped. A chunk that does not decode to its output is `errc::corrupt`, and a
  /// library that is not installed is `errc::missing_library`.
  void decompress_chunks(codec method, std::span<const_memory_span const> chunks,
                         std::span<memory_span const> outs, stream_ref stream,
                         bool is_trusted = false) const;

  // -- Compressed weights --------------------------------------------------------------------

  /// out = x W^T + bias, where the frame holds W. W has shape (n, k), `x` has (..., k), `bias` has
  /// (n) and `out` has (..., n). All have one floating-point dtype, and `out` overlaps none of the
  /// others.
  ///
  /// Under `matrix` and `matrix_small` the weights are decoded in registers, and never written to
  /// memory. Sums are float32, in an order that the shapes and the device fix, so results repeat
  /// exactly.
  ///
  /// Any other frame, over 128 rows of `x` on a GPU, or a GPU before sm_80, is a fallback: W is
  /// decoded to scratch and then multiplied. A GPU does that with cuBLAS, whose first use may wait
  /// for the device. Without cuBLAS it throws `errc::missing_library`.
  void linear(array_view const& x, compressed_array const& weights,
              std::optional<array_view> const& bias, mutable_array_view const& out,
              stream_ref stream) const;
  void linear(array_view const& x, frame_view const& weights, std::optional<array_view> const& bias,
              mutable_array_view const& out, stream_ref stream) const;

  /// The same for a mixture of experts, with no bias. The frame holds a stack of matrices, of shape
  /// (e, n, k), and each row of `x` is multiplied by the one that its index in `experts` picks. So
  /// `experts` has the shape of `x` without its last axis. The codecs and the indices are those of
  /// `gather`.
  ///
  /// Only the matrices that are picked are read, but each of them once for each row that picks it.
  /// So this suits up to about two rows for each expert.
  void linear_experts(array_view const& x, compressed_array const& weights,
                      array_view const& experts, mutable_array_view const& out,
                      stream_ref stream) const;
  void linear_experts(array_view const& x, frame_view const& weights, array_view const& experts,
                      mutable_array_view const& out, stream_ref stream) const;

  /// Decodes the parts of a `lossless`, `matrix` or `matrix_small` frame that `indices` pick along
  /// its first axis. They are int32 or int64, on this device. `out` has their shape, followed by
  /// the array's other extents. An index that is negative or too large is reported as damage to the
  /// frame would be.
  void gather(compressed_array const& frame, array_view const& indices,
              mutable_array_view const& out, stream_ref stream) const;
  void gather(frame_view const& frame, array_view const& indices, mutable_array_view const& out,
              stream_ref stream) const;

  // -- Errors of a bounded codec -------------------------------------------------------------

  /// Compares two arrays that have the same shape and the same dtype, which is one that takes a
  /// bound. Their layouts may differ.
  [[nodiscard]] measurement measure(array_view const& original, array_view const& restored,
                                    stream_ref stream, std::optional<double> fill_value = {}) const;

  /// Writes the same figures to `*result`, where later work on `stream` can read them. On a GPU,
  /// `result` must point to device memory or to mapped host memory.
  void measure(array_view const& original, array_view const& restored, error_stats* result,
               stream_ref stream, std::optional<double> fill_value = {}) const;

  /// The same two calls, for arrays that have all of the fill values in `opts`.
  [[nodiscard]] measurement measure_under(options const& opts, array_view const& original,
                                          array_view const& restored, stream_ref stream) const;
  void measure_under(options const& opts, array_view const& original, array_view const& restored,
                     error_stats* result, stream_ref stream) const;

  // -- Calls that wait, and cannot be captured -----------------------------------------------

  /// Waits for `stream`. Then throws the first error that its work found, unless that error has
  /// been thrown already.
  void check(stream_ref stream) const;

  /// Returns an `abs_error` that just meets `target`, with the codec and fill values of `opts`. A
  /// bound in `opts` is ignored. It compresses `input` about 15 times, and throws if the ratio
  /// would need a bound larger than the array's range.
  [[nodiscard]] double find_bound(array_view const& input, bound_target const& target,
                                  stream_ref stream, options const& opts = {codec::cosine}) const;

  /// Waits for the length of `frame`, which may be on any device. Returns a copy of the frame on
  /// this context's device, in a buffer of exactly that length.
  [[nodiscard]] compressed_array compact(compressed_array const& frame, stream_ref stream) const;

  /// The same as `compact`, except that it copies into `into`, which must have the same descriptor
  /// and enough capacity. With too little, it throws `errc::buffer_too_small`.
  void assign(compressed_array const& into, compressed_array const& frame, stream_ref stream) const;

  /// Checks the header and checksum of a frame in host memory, and copies the frame to this
  /// context's device. The caller may reuse `bytes` as soon as this returns. It throws what
  /// `read_header` does, and `errc::checksum_mismatch`.
  [[nodiscard]] compressed_array from_bytes(std::span<std::byte const> bytes, stream_ref stream,
                                            array_limit max_array_bytes = {}) const;

 private:
  detail::backend* backend_;
  context_options options_;
};

}  // namespace gapless
