// Encoding a frame, as a sequence of passes (passes.hpp) for either back end. For each batch of
// bricks, the encoder:
//
//   1. masks the values that it cannot transform, and inpaints them (brick_stats.hpp);
//   2. applies the CDF 9/7 wavelet transform, a pass for each level (levels.hpp);
//   3. chooses the coefficients' step (choose_step.hpp) and codes the subbands (bands.hpp);
//   4. inverts the transform, and finds the values that miss the bound (fixups.hpp);
//   5. packs the payloads into pages (packing.hpp).
#pragma once

#include "codec/wavelet/choose_step.hpp"
#include "codec/wavelet/packing.hpp"

namespace gapless::detail::wavelet {

/// `borrowed` is free room in the frame's buffer.
template <class Real, class Runner>
void encode_bricks(Runner& run, batch_plan const& plan, batch_work const& work, u32 depth,
                   u8* scratch, u8* borrowed) {
  pyramid const& shape = plan.shape;
  auto* const progress = reinterpret_cast<frame_progress*>(scratch);
  auto* const page_starts = reinterpret_cast<u64*>(scratch + plan.page_starts_at);
  auto* const sizes = reinterpret_cast<u16*>(scratch + plan.sizes_at);
  auto* const masks = reinterpret_cast<fixup_masks*>(scratch + plan.masks_at);
  auto const by_windows = [&](auto const& pass) {
    run.by_blocks(pass, work.count * pass.level.windows.count());
  };
  auto const level = [&](u32 j) { return level_of<Real>(work, shape, j, run.concurrent_blocks()); };

  run.by_warps(gather_brick_stats{work, masks}, work.count * work.value_tiles);
  run.by_warps(inpaint_bricks{work, masks, borrowed, shape.slot_bytes},
               work.count * work.value_tiles);
  for (u32 j = 0; j < depth; ++j)
    by_windows(analyse_level<Real>{level(j), borrowed, shape.slot_bytes});
  sample_energy const sample{work, {shape.levels[0], shape.levels[1]}};
  run.by_warps(sample, work.count * sample.items_per_brick());
  run.by_warps(choose_brick_scaling{work}, work.count);
  run.by_warps(encode_bands{work, shape.bands, borrowed, shape.slot_bytes, sizes},
               work.count * work.band_tiles);

  for (u32 j = depth - 1; j > 0; --j) by_windows(synthesise_level<Real>{level(j)});
  by_windows(check_values<Real>{level(0), masks});
  run.by_warps(measure_fixups{work, masks, sizes}, work.count * work.value_tiles);

  run.by_warps(size_pages{work, sizes, page_starts}, work.count * work.layout.pages);
  run.by_warps(place_pages{work, page_starts, progress}, 1);
  fill_pages const fill{work,  shape.bands, borrowed,    shape.slot_bytes,
                        masks, sizes,       page_starts, progress};
  run.by_warps(fill, work.count * fill.items_per_brick());
  u32 const work_items = vec_items_for(plan.most_page_bytes);
  run.by_warps(return_pages{work, progress, work_items}, work_items);
}

/// `scratch` has the job's `encoder_bytes`. The runner also has find_range(job, range).
template <class Runner>
void encode_frame(Runner& run, common::encode_job const& job, u8* scratch) {
  brick_grid const grid{job.grid};
  frame_layout const layout = layout_of(grid, job.descriptor.header_bytes());
  auto* const progress = reinterpret_cast<frame_progress*>(scratch);
  run.clear(progress, sizeof *progress);
  value_range const* const range = job.finds_range() ? &progress->range : job.outer_range;
  if (job.finds_range() && grid.bricks != 0) run.find_range(job, &progress->range);

  u8* latest_end = job.frame + layout.pages_at();
  for_each_batch(grid, job.input, {}, [&](brick_batch const& bricks) {
    batch_plan const plan{grid, bricks, job.kind};
    batch_work const work = plan.work_in(scratch, job.frame, layout, job.fills);
    u8* const borrowed =
        latest_end + (0 - reinterpret_cast<std::uintptr_t>(latest_end)) % vec_bytes;
    run.clear(scratch + plan.sizes_at, plan.encoder_bytes - plan.sizes_at);
    run.by_warps(start_bricks{work, bricks, job.bound, range}, work.count);
    (job.kind.real_width() == 8
         ? encode_bricks<double, Runner>
         : encode_bricks<float, Runner>)(run, plan, work, grid.depth, scratch, borrowed);
    latest_end += plan.most_page_bytes;
  });

  u32 const work_items = vec_items_for(latest_end - job.frame);
  run.by_warps(checksum_frame{job.frame, layout, progress, work_items}, work_items);
  run.by_warps(finalize_pass{job, layout, range, progress}, 1);
}

}  // namespace gapless::detail::wavelet
