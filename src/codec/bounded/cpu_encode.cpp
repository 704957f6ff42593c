// The CPU encoder, which runs the same tile code as the GPU kernel.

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

}  // namespace

void encode_on_cpu(encode_job const& job, unsigned threads) {
  encode_tables const tables{host_tables().encode, host_tables().cosines};
  double const bound = absolute_bound(job, threads);
  frame_scale const scale = with_exact_floats([&] { return scale_for(job.type, bound); });
  value_range range = job.outer_range != nullptr ? *job.outer_range : value_range{};
  write_paged_frame(
      job.output(), tile_cells * width_of(job.type), threads,
      [&](u32 tile, u8* room) {
        encode_workspace work;
        return with_exact_floats([&] {
          return encode_tile(serial_warp{}, work, job, scale, view_tile(job.grid, job.input, tile),
                             tables, range, room);
        });
      },
      [&] { return preface{{bit_cast<u64>(bound), bit_cast<u64>(scale.step)}, range}; });
}

}  // namespace gapless::detail::bounded
