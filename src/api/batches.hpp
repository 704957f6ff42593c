// From a caller's arguments to requests, grouped by the driver that takes them. Whatever the host
// can see to be wrong throws here, before anything is enqueued.
#pragma once

#include <optional>
#include <vector>

#include "api/array_checks.hpp"
#include "codec/registry.hpp"
#include "gapless/context.hpp"
#include "measure/measure.hpp"

namespace gapless::detail {

/// What a trace says of a batch.
struct batch_summary {
  u64 bytes = 0;
  u64 count = 0;
  codec_entry const* codec = nullptr;  ///< Null if the items' codecs differ.
  char const* fallback = nullptr;      ///< Why some array takes a staging copy, if one does.

  void add(codec_entry const& entry, u64 array_bytes) {
    codec = count++ == 0 || codec == &entry ? &entry : nullptr;
    bytes += array_bytes;
  }
};

/// An array that its codec cannot take as it is, and its dense stand-in in scratch.
struct staging_copy {
  std::size_t group;
  std::size_t request;
  strided_array array;
  gapless::shape shape;
  u32 width;
  u64 room_bytes;
  u64 start;             ///< The offset of the array's first value in the stand-in.
  strided_array staged;  ///< The strides of its values in the stand-in.

  /// The output of a decode in place is its reference too, so it is copied both ways.
  bool is_reference = false;
  bool is_values = true;  ///< The input of an encode, or the output of a decode.
};

struct staged_copies {
  std::vector<array_pair> before;  ///< Into scratch, before the drivers run.
  std::vector<array_pair> after;   ///< Out of scratch, after the drivers have run.
};

template <class Request>
struct request_group {
  codec_entry const* codec;  ///< The first request's. The others have the same drivers.
  std::vector<Request> requests;
};

template <class Request>
struct request_batch {
  batch_summary summary;
  std::vector<request_group<Request>> groups;
  std::vector<staging_copy> staging;

  /// Points the staged requests at scratch, and returns the copies that this needs.
  [[nodiscard]] staged_copies stage(call_memory& memory);

 protected:
  void append(codec_entry const& entry, Request const& request,
              std::optional<staging_copy> const& copy,
              std::optional<staging_copy> const& reference_copy = {});
};

struct encode_batch : request_batch<encode_request> {
  void add(array_view const& input, options const& opts, frame_slot const& slot,
           whole_array const& whole = {}, array_view const* reference = nullptr);
};

struct decode_batch : request_batch<decode_request> {
  /// Only a batch of one may have a `part`, or a `level`.
  void add(frame_view const& frame, u32 owner, mutable_array_view const& out, region part = {},
           u32 level = 0, array_view const* reference = nullptr);

  /// Adds a request that only checks the frame's reference.
  void add_check(frame_view const& frame, u32 owner, array_view const& reference);
};

/// Whether the codec takes this array only through a staging copy.
[[nodiscard]] bool needs_staging(codec_entry const& entry, void const* data, bool is_dense);

/// Whether a caller on a GPU must leave these bytes to the CPU driver.
[[nodiscard]] inline bool needs_the_cpu(codec_entry const& entry, bool is_trusted) {
  return entry.can.untrusted_reason != nullptr && !is_trusted;
}

[[nodiscard]] expected_frame expect_frame(frame_view const& frame, u32 owner);

[[nodiscard]] measure_job make_measure_job(array_view const& original, array_view const& restored,
                                           options const& opts, error_stats* result);

}  // namespace gapless::detail
