// A tile of `lorenzo` with no bound (docs/format-fields.md), and what its encoder and its decoder
// share. The tiles and the paged body are those of the bounded codecs.
//
//   payload := kind             plain, masked or constant
//              masked value     unless plain
//              mask             if masked: which cells have that value
//              shift, axes, base
//              batches          for each 32 runs: the runs' levels, then their gamma codes
//
// A *run* is 16 consecutive cells, and a lane codes one run of each batch. A cell is *present* if
// it is in the box and not masked. No other cell has a code, or takes part in a prediction.
//
// A value becomes a *key*, an integer that keeps the values' order. The residuals are differences
// of keys along some of the axes, which is the Lorenzo predictor of those axes.
#pragma once

#include "codec/common/gamma_codes.hpp"
#include "codec/common/pages.hpp"
#include "codec/common/uncoded_tiles.hpp"

namespace gapless::detail::lossless_lorenzo {

using namespace common;

inline constexpr u32 run_cells = 16;
inline constexpr u32 tile_batches = tile_runs / warp_lanes;

enum class tile_kind : u8 { plain = 0, masked = 1, constant = 2 };

/// The widths in bits of a payload's fixed fields.
namespace field {
inline constexpr u32 kind = 2;
inline constexpr u32 shift = 6;
inline constexpr u32 axes = 3;
inline constexpr u32 top_level = 7;
inline constexpr u32 level_width = 3;
}  // namespace field

/// An array whose values are read or written tile by tile.
struct tiled_array {
  tile_grid grid;
  strided_array values;
  paged_layout layout;
  u32 width;
  bool has_sign_bit;  ///< Whether its values are floats, of a sign and a magnitude.

  [[nodiscard]] static tiled_array of(descriptor const& desc, strided_array const& values);
};

/// A tile's cells. One unused cell follows each run, so that lanes which take a run each use
/// different banks of shared memory.
template <class Cell>
struct cell_array {
  static constexpr u32 bytes = (tile_cells + tile_runs) * sizeof(Cell);
  static constexpr u32 batch_bytes = bytes / tile_batches;

  u8* data;

  [[nodiscard]] static constexpr u32 place_of(u32 cell) { return cell + cell / run_cells; }
  [[nodiscard]] GAPLESS_INLINE Cell get(u32 place) const {
    return load<Cell>(data + place * sizeof(Cell));
  }
  GAPLESS_INLINE void set(u32 place, Cell value) const {
    store(data + place * sizeof(Cell), value);
  }
};

/// One warp's memory. The payload and the cells share `bytes`, and one is consumed as the other is
/// made. That is safe because a batch's codes are shorter than its cells.
///
///   encoding  | payload ...       decoding  | cells ...       |
///             | head | cells |              |     ... payload |
template <class Cell>
struct alignas(vec16) workspace {
  /// For the fields before the first batch, and for the words that a `bit_sink` zeroes ahead.
  static constexpr u32 head_bytes = 704;

  u8 bytes[head_bytes + cell_array<Cell>::bytes];
  u16 present[tile_runs];  ///< A bit for each cell.
};

/// The runs from this one on lie outside the box.
GAPLESS_INLINE u32 end_of_runs(tile_box const& box) {
  u32 const last =
      box.size[0] - 1 + (box.size[1] - 1) * box.stride(1) + (box.size[2] - 1) * box.stride(2);
  return last / run_cells + 1;
}

/// The shape in which a tile is predicted. A tile of one dimension is folded into a plane.
struct prediction_grid {
  u32 axes;
  u32 edge_bits;

  GAPLESS_INLINE explicit prediction_grid(tile_box const& box)
      : axes{max(box.dimensions, 2)}, edge_bits{edge_bits_for(axes)} {}

  [[nodiscard]] constexpr u32 stride(u32 axis) const { return 1U << axis * edge_bits; }

  /// From a run to the one that is a step further along the slowest axis.
  [[nodiscard]] constexpr u32 layer_runs() const { return stride(axes - 1) / run_cells; }
};

/// The map between values and keys. All values end in `shift` zero bits, which keys leave out.
template <class Cell>
class keying {
 public:
  GAPLESS_INLINE keying(tiled_array const& array, u32 shift)
      : shift_{shift},
        bits_{8 * array.width - shift},
        sign_{array.has_sign_bit ? Cell{1} << (8 * array.width - 1) : 0},
        magnitude_{(sign_ - 1) >> shift << shift} {}

  /// Arithmetic on keys wraps at this width.
  [[nodiscard]] GAPLESS_INLINE u32 bits() const { return bits_; }

  [[nodiscard]] GAPLESS_INLINE Cell key_of(Cell value) const { return flipped(value) >> shift_; }
  [[nodiscard]] GAPLESS_INLINE Cell value_of(Cell key) const { return flipped(key << shift_); }

 private:
  /// Negative floats fall as their bits rise.
  [[nodiscard]] GAPLESS_INLINE Cell flipped(Cell bits) const {
    return (bits & sign_) != 0 ? bits ^ magnitude_ : bits;
  }

  u32 shift_;
  u32 bits_;
  Cell sign_;
  Cell magnitude_;
};

/// Takes differences along `axis`, or undoes them, on the lines whose first cell has none of
/// `zero_bits`. Each present cell is paired with the present cell before it. A lane walks one line
/// at a time.
template <bool Forward, class Cell, class Warp>
GAPLESS_INLINE void difference_along(Warp warp, cell_array<Cell> cells, u16 const* present,
                                     bool is_full, prediction_grid grid, u32 axis, u32 zero_bits) {
  constexpr u32 at_once = 16;
  u32 const stride = grid.stride(axis);
  u32 const step = cells.place_of(stride);
  warp.for_each(tile_cells >> grid.edge_bits, [&](u32 line) {
    u32 const first = (line & (stride - 1)) | (line & ~(stride - 1)) << grid.edge_bits;
    if ((first & zero_bits) != 0) return;
    Cell previous = 0;
    GAPLESS_NO_UNROLL
    for (u32 cell = first; cell < first + (stride << grid.edge_bits); cell += at_once * stride) {
      u32 held = is_full ? ~0U : 0;
      GAPLESS_UNROLL_BY(4)
      for (u32 i = 0; i < at_once && !is_full; ++i) {
        u32 const other = cell + i * stride;
        held |= (u32{present[other / run_cells]} >> other % run_cells & 1) << i;
      }
      if (held == 0) continue;
      u32 const place = cells.place_of(cell);
      Cell values[at_once];
      GAPLESS_UNROLL
      for (u32 i = 0; i < at_once; ++i) values[i] = cells.get(place + i * step);
      GAPLESS_UNROLL
      for (u32 i = 0; i < at_once; ++i) {
        Cell const result = Forward ? values[i] - previous : values[i] + previous;
        cells.set(place + i * step, result);
        if ((held >> i & 1) != 0) previous = Forward ? values[i] : result;
      }
    }
  });
}

/// Turns keys into residuals, or back. The chosen `axes` are differenced everywhere. Each other
/// axis is then differenced only where the earlier ones are at 0, which leaves one large residual.
template <bool Forward, class Cell, class Warp>
GAPLESS_INLINE void predict(Warp warp, cell_array<Cell> cells, u16 const* present, bool is_full,
                            prediction_grid grid, u32 axes) {
  GAPLESS_NO_UNROLL
  for (u32 i = 0; i < 2 * grid.axes && axes != 0; ++i) {
    u32 const pass = Forward ? i : 2 * grid.axes - 1 - i;
    bool const is_face = pass >= grid.axes;
    u32 const axis = is_face ? pass - grid.axes : pass;
    if (((axes >> axis & 1) == 0) != is_face) continue;
    u32 zero_bits = 0;
    for (u32 other = 0; other < grid.axes && is_face; ++other) {
      if (other < axis || (axes >> other & 1) != 0)
        zero_bits |= low_bits(grid.edge_bits) * grid.stride(other);
    }
    difference_along<Forward>(warp, cells, present, is_full, grid, axis, zero_bits);
  }
}

}  // namespace gapless::detail::lossless_lorenzo
