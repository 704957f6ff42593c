#include "codec/wavelet/plan.hpp"

#include "codec/registry.hpp"

namespace gapless::detail::wavelet {

batch_plan::batch_plan(brick_grid const& grid, brick_batch const& bricks, value_kind kind)
    : shape{bricks.extents, grid.tiles.dimensions, grid.depth, kind.real_width()} {
  work.kind = kind;
  work.extents = bricks.extents;
  work.count = bricks.count;
  work.dimensions = grid.tiles.dimensions;
  work.band_tiles = shape.tiles_from[0];
  work.value_tiles = bricks.extents.in_tiles(work.dimensions).count();
  work.brick_bytes = u64{shape.scratch_values} * work.real_width();

  u64 const count = bricks.count;
  most_page_bytes =
      with_margin(count * (u64{bricks.extents.count()} * work.width() + 2 * work.value_tiles));
  borrowed_bytes = count * shape.slot_bytes + vec_bytes;

  u64 end = bricks_at;
  auto const take = [&](u64 bytes) {
    constexpr u64 line_bytes = 128;
    u64 const start = round_up(end, line_bytes);
    end = start + bytes;
    return start;
  };
  bricks_at = take(count * sizeof(brick_state));
  coefficients_at = take(max(count * work.brick_bytes, most_page_bytes));
  decoder_bytes = end;
  page_starts_at = take(count * grid.pages * sizeof(u64));
  sizes_at = take(count * grid.pages * page_payloads * sizeof(u16));
  masks_at = take(count * work.value_tiles * sizeof(fixup_masks));
  encoder_bytes = end;
}

batch_work batch_plan::work_in(u8* scratch, u8* frame, frame_layout const& layout,
                               fill_set const& fills) const {
  batch_work placed = work;
  placed.bricks = reinterpret_cast<brick_state*>(scratch + bricks_at);
  placed.coefficients = scratch + coefficients_at;
  placed.frame = frame;
  placed.layout = layout;
  placed.fills = fills;
  return placed;
}

codec_sizes frame_sizes(descriptor const& desc) {
  brick_grid const grid{common::grid_for(desc)};
  frame_layout const layout = layout_of(grid, header_bytes_of(desc));
  u64 end = layout.pages_at();
  codec_sizes sizes{layout.in_version(1).least_frame_bytes(), end, sizeof(frame_progress),
                    vec_bytes};
  for_each_batch(grid, {}, {}, [&](brick_batch const& bricks) {
    batch_plan const plan{grid, bricks, value_kind::of(desc.options, desc.dtype)};
    sizes.most_frame_bytes = max(sizes.most_frame_bytes, end + plan.borrowed_bytes);
    end += plan.most_page_bytes;
    sizes.encoder_scratch_bytes = max(sizes.encoder_scratch_bytes, plan.encoder_bytes);
    sizes.decoder_scratch_bytes = max(sizes.decoder_scratch_bytes, plan.decoder_bytes);
  });
  sizes.most_frame_bytes = round_up(max(sizes.most_frame_bytes, end), vec_bytes);
  return sizes;
}

}  // namespace gapless::detail::wavelet
