// The CPU decoder. It runs the same tile code as the GPU kernel.

#include "codec/bounded/cpu.hpp"
#include "codec/bounded/decode_tile.hpp"
#include "codec/common/cpu_pages.hpp"
#include "core/cpu_floats.hpp"
#include "core/fail.hpp"

namespace gapless::detail::bounded {

void decode_on_cpu(decode_job const& job, tile_region const& kept, unsigned threads) {
  opened_frame const frame = with_exact_floats([&] { return open_frame(serial_warp{}, job); });
  raise_frame_fault(frame.fault);

  decode_tables const tables{host_tables().decode, host_tables().cosines};
  decode_tiles_on_cpu(tiles_touched(job.grid, job.thin, kept), threads, [&](u32 tile) {
    tile_view const view =
        view_tile(serial_warp{}, job.grid, job.thin, frame.order, job.out, tile, &kept);
    decode_workspace work;
    if (view.is_empty) return errc::ok;
    return with_exact_floats(
        [&] { return decode_tile(serial_warp{}, work, job, frame, tile, view, tables); });
  });
}

}  // namespace gapless::detail::bounded
