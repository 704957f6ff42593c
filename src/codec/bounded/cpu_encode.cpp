// The CPU encoder, which runs the same tile code as the GPU kernel.

#include "codec/bounded/choose_interleaving.hpp"
#include "codec/bounded/cpu.hpp"
#include "codec/bounded/encode_tile.hpp"
#include "codec/common/cpu_pages.hpp"
#include "codec/common/range.hpp"
#include "core/cpu_floats.hpp"

namespace gapless::detail::bounded {
namespace {

double absolute_bound(encode_job const& job, unsigned threads) {
  if (!job.is_relative) return job.bound;
  value_range const range = job.finds_range() ? range_on_cpu(job, threads) : *job.outer_range;
  return with_exact_floats([&] { return bound_within(range, job.bound); });
}

/// One copy of the code serves both paths.
[[gnu::noinline]] u32 encode_on_path(encode_workspace& work, path way, encode_job const& job,
                                     frame_scale const& scale, tile_view const& view,
                                     encode_tables const& tables, value_range& range, u8* room) {
  return with_exact_floats(
      [&] { return encode_tile(serial_warp{}, work, way, job, scale, view, tables, range, room); });
}

}  // namespace

void encode_on_cpu(encode_job const& job, unsigned threads) {
  encode_tables const tables{host_tables().encode, host_tables().cosines};
  double const bound = absolute_bound(job, threads);
  frame_scale const scale = with_exact_floats([&] { return scale_for(job.kind, bound); });
  interleaving const order =
      with_exact_floats([&] { return choose_interleaving(serial_warp{}, job, scale.step); });
  value_range range = job.outer_range != nullptr ? *job.outer_range : value_range{};
  write_paged_frame(
      job.output(), tile_cells * job.kind.width, threads,
      [&](u32 tile, u8* room) {
        encode_workspace work;
        tile_view const view = view_tile(serial_warp{}, job.grid, job.thin, order, job.input, tile);
        u32 const bytes = encode_on_path(work, path::fast, job, scale, view, tables, range, room);
        if (bytes != needs_general_path) return bytes;
        return encode_on_path(work, path::general, job, scale, view, tables, range, room);
      },
      [&] {
        return preface{{bit_cast<u64>(bound), step_word::of(scale.step, order).bits}, range};
      });
}

}  // namespace gapless::detail::bounded
