// Decoding a frame, as a sequence of passes (passes.hpp) for either back end. For each batch of
// bricks it decodes the subbands into scratch, inverts the transform from the coarsest level to the
// finest, and applies the fixups to the output.
//
// Nothing in the frame is trusted. Every address follows from the descriptor, except those of the
// payloads, and a payload is read only after it is found to lie in the frame.
#pragma once

#include "codec/wavelet/bands.hpp"
#include "codec/wavelet/fixups.hpp"
#include "codec/wavelet/plan.hpp"

namespace gapless::detail::wavelet {

/// Stops at the input of level `finest`, and unless that is 0 writes a preview from there.
template <class Real, class Runner>
void decode_bricks(Runner& run, pyramid const& shape, batch_work const& work, u32 depth,
                   u32 finest) {
  u32 const tiles = shape.tiles_from[finest];
  run.by_warps(decode_bands{work, shape.bands, tiles}, work.count * tiles);
  for (u32 j = depth; j-- > finest;) {
    synthesise_level<Real> const pass{level_of<Real>(work, shape, j, run.concurrent_blocks())};
    run.by_blocks(pass, work.count * pass.level.windows.count());
  }
  if (finest != 0) {
    emit_preview const pass{work, shape.levels[finest - 1].band(0), shape.low_scale[finest],
                            finest};
    run.by_warps(pass, work.count * pass.items_per_brick());
  }
  run.by_warps(apply_fixups{work, finest == 0}, work.count * work.value_tiles);
}

/// `scratch` has the job's `decoder_bytes`. For a preview, `kept` starts and steps by multiples of
/// 2^level.
template <class Runner>
void decode_frame(Runner& run, common::decode_job const& job, common::tile_region const& kept,
                  u32 level, u8* scratch) {
  brick_grid const grid{job.grid};
  frame_layout const layout = layout_of(grid, job.frame.header_bytes);
  bool is_opened = false;
  for_each_batch(grid, job.out, kept, [&](brick_batch const& bricks) {
    batch_plan const plan{grid, bricks, job.kind};
    batch_work const work =
        plan.work_in(scratch, const_cast<u8*>(job.frame.bytes), layout, job.fills);
    run.by_warps(open_bricks{work, bricks, job.frame}, work.count);
    (job.kind.real_width() == 8
         ? decode_bricks<double, Runner>
         : decode_bricks<float, Runner>)(run, plan.shape, work, grid.depth, min(level, grid.depth));
    is_opened = true;
  });
  if (!is_opened) run.by_warps(open_bricks{{.layout = layout, .kind = job.kind}, {}, job.frame}, 1);
}

}  // namespace gapless::detail::wavelet
