// `context::gather`: its checks, and the dense copies that odd layouts need.

#include <vector>

#include "api/calls.hpp"
#include "api/indices.hpp"
#include "core/fail.hpp"
#include "core/tracing.hpp"

namespace gapless {

namespace detail {
namespace {

shape gathered_shape(shape const& indices, shape const& whole) {
  std::vector<u64> extents{indices.extents().begin(), indices.extents().end()};
  extents.insert(extents.end(), whole.extents().begin() + 1, whole.extents().end());
  return shape{extents};
}

void check_gather(descriptor const& desc, array_view const& indices, array_view const& out) {
  check_indexing(desc, indices, "gather");
  if (shape const wanted = gathered_shape(indices.shape, desc.shape);
      out.dtype != desc.dtype || out.shape != wanted) {
    fail(errc::invalid_argument, "out is ", to_string(out.dtype, out.shape),
         " but these indices gather ", to_string(desc.dtype, wanted));
  }
}

void run_gather(backend& back_end, context_options const& context_opts, frame_view const& frame,
                u32 owner, array_view const& indices, mutable_array_view const& out,
                stream_ref stream) {
  release_completed(back_end);
  descriptor const& desc = frame.descriptor;
  check_gather(desc, indices, out);
  checked_array const rows = check_output(out, "out");
  checked_array const given = check_indices(back_end, indices, rows, stream);
  require_aligned(rows, out.dtype, "out");
  require_apart(rows, frame.bytes, "out");
  expected_frame const expected = expect_frame(frame, owner);
  require_reachable(back_end, out, "out", stream);
  if (owner == 0) back_end.require_reachable(expected.bytes, "the frame", stream);
  if (rows.reach.empty()) return;

  codec_entry const& entry = entry_of(desc);
  char const* const fallback =
      given.is_dense && rows.is_dense
          ? nullptr
          : "gather takes strided indices or a strided output through a dense copy";
  allow_fallback("gather", fallback);
  traced const trace_scope{
      "gather", route_of(back_end, &entry), array_bytes(describe(out)), 1, stream, fallback};
  back_end.run(context_opts, stream, [&](codec_call const& call) {
    strided_array const dense_rows =
        rows.is_dense ? strided_array{rows} : dense_scratch_like(out, call);
    gather_request request{
        desc, expected, dense_indices(back_end, context_opts, indices, given, desc.shape[0], call),
        dense_rows.data};
    align_frame(back_end, request.frame, entry, call);
    driver_on(back_end, entry)->gather(request, call);
    if (!rows.is_dense) {
      back_end.copy_strided(
          pair_bytes(rows, dense_rows, out.shape, static_cast<u32>(size_of(out.dtype))),
          context_opts, stream);
    }
  });
}

}  // namespace
}  // namespace detail

void context::gather(compressed_array const& frame, array_view const& indices,
                     mutable_array_view const& out, stream_ref stream) const {
  detail::read_frame(*backend_, frame, stream, [&](frame_view const& view, detail::u32 owner) {
    detail::run_gather(*backend_, options_, view, owner, indices, out, stream);
  });
}

void context::gather(frame_view const& frame, array_view const& indices,
                     mutable_array_view const& out, stream_ref stream) const {
  detail::run_gather(*backend_, options_, frame, 0, indices, out, stream);
}

}  // namespace gapless
