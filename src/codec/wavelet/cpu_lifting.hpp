// The CPU's own walk of a window (lifting.hpp), for the common case: a whole array of float32 or
// float64 with two or three axes, whose rows are dense. It gives the same bits.
//
// A plane of the window is held as its four polyphase components, or *phases*, by the parity of y
// and of x. Every lifting step is then one flat loop over neighbouring memory, which the compiler
// vectorises. Such a loop runs on from the end of one row into the next, and what it spoils there
// lies in the halo.
#pragma once

#include <algorithm>
#include <memory>

#include "codec/wavelet/levels.hpp"
#include "core/cpu_floats.hpp"

namespace gapless::detail::wavelet {

template <class Real>
struct phased_plane {
  static constexpr u32 pitch = window_columns / 2 + halo;
  static constexpr u32 rows = window_memory<Real>::rows;
  static constexpr u32 phase_cells = rows / 2 * pitch;

  Real cells[4 * phase_cells];

  /// The even or the odd cells of a row.
  Real* half_row(u32 row, u32 x_parity) {
    return cells + (row % 2 * 2 + x_parity) * phase_cells + row / 2 * pitch;
  }

  /// The four lifting steps between two phases, in which neighbours are `distance` apart.
  template <direction Way>
  static void lift(Real* __restrict even, Real* __restrict odd, u32 count, u32 distance) {
    for (u32 step = 0; step < 4; ++step) {
      Real const weight = lifting_weight<Way, Real>(step);
      if ((step % 2 == 0) == (Way == direction::forward)) {
        for (u64 i = 0; i < count - distance; ++i)
          odd[i] = fma(weight, even[i] + even[i + distance], odd[i]);
      } else {
        for (u64 i = distance; i < count; ++i)
          even[i] = fma(weight, odd[i - distance] + odd[i], even[i]);
      }
    }
  }

  template <direction Way>
  void lift_along_x_and_y() {
    for (u32 row = 0; row < 2; ++row) lift<Way>(half_row(row, 0), half_row(row, 1), phase_cells, 1);
    lift<Way>(half_row(0, 0), half_row(1, 0), 2 * phase_cells, pitch);
  }
};

/// Those of a window's cells in one row that lie in the level.
template <class Real>
struct window_row {
  Real const* even;
  Real const* odd;
  u32 x;
  u32 y;
  u32 z;
  u32 count;

  /// Writes `count` cells in their order, and the rest of the window's row after them.
  void interleave(Real (&cells)[window_columns]) const {
    for (u64 i = 0; i < window_columns / 2; ++i) {
      cells[2 * i] = even[i];
      cells[2 * i + 1] = odd[i];
    }
  }
};

template <class Real>
bool has_dense_rows(volume const& cells, value_kind kind) {
  return kind.is_plain() && kind.width == sizeof(Real) && cells.stride[0] == sizeof(Real) &&
         cells.kept_count() == cells.extents.count();
}

// Whether the walk can take each source and sink of levels.hpp, and how it reads or writes a row.

template <class Real>
bool suits_rows(value_source<Real> const& source) {
  return has_dense_rows<Real>(source.from, source.kind);
}
template <class Real>
bool suits_rows(scratch_source<Real> const& source) {
  return has_dense_rows<Real>(source.from, kind_of<Real>());
}
template <class Real>
bool suits_rows(scratch_sink<Real> const& sink) {
  return has_dense_rows<Real>(sink.to, kind_of<Real>());
}
template <class Real>
bool suits_rows(value_sink<Real> const& sink) {
  return has_dense_rows<Real>(sink.to, sink.kind);
}
template <class Real>
bool suits_rows(checking_sink<Real> const& sink) {
  return has_dense_rows<Real>(sink.to, sink.work.kind);
}

template <class Real>
using format_of = plain_format<kind_of<Real>().type>;

template <class Real>
Real read_cell(value_source<Real> const& source, u8 const* row, u64 x) {
  auto const zero = bit_cast<Real>(static_cast<unsigned_of<sizeof(Real)>>(source.origin));
  return (load<Real>(row + x * sizeof(Real)) - zero) * source.per_step;
}

template <class Real>
Real read_cell(scratch_source<Real> const& source, u8 const* row, u32 x) {
  return load<Real>(row + split_place(x, source.from.extents.size[0]) * sizeof(Real));
}

/// Reads `count` pairs of cells from the even position `x` on.
template <class Real>
void read_pairs(value_source<Real> const source, u8 const* row, u32 x, u32 count,
                Real* __restrict even, Real* __restrict odd) {
  u8 const* const first = row + x * sizeof(Real);
  for (u64 i = 0; i < count; ++i) {
    even[i] = read_cell(source, first, 2 * i);
    odd[i] = read_cell(source, first, 2 * i + 1);
  }
}

template <class Real>
void read_pairs(scratch_source<Real> const& source, u8 const* row, u32 x, u32 count, Real* even,
                Real* odd) {
  u32 const width = source.from.extents.size[0];
  std::memcpy(even, row + split_place(x, width) * sizeof(Real), count * sizeof(Real));
  std::memcpy(odd, row + split_place(x + 1, width) * sizeof(Real), count * sizeof(Real));
}

/// A copy of constant length is a few moves, where GCC would otherwise use a slow `rep movs`.
template <class Real, u32 Usual>
void copy_cells(void* to, void const* from, u32 count) {
  count == Usual ? std::memcpy(to, from, Usual * sizeof(Real))
                 : std::memmove(to, from, count * sizeof(Real));
}

template <class Real>
void put_row(scratch_sink<Real> const& sink, window_row<Real> const& row) {
  u32 const width = sink.to.extents.size[0];
  constexpr auto copy_half = copy_cells<Real, window_columns / 2>;
  copy_half(sink.to.at(split_place(row.x, width), row.y, row.z), row.even, halved(row.count));
  copy_half(sink.to.at(split_place(row.x + 1, width), row.y, row.z), row.odd, row.count / 2);
}

template <class Real>
void put_row(value_sink<Real> const& sink, window_row<Real> const& row) {
  Real cells[window_columns];
  row.interleave(cells);
  for (Real& cell : cells) cell = bit_cast<Real>(sink.dequantise(format_of<Real>{}, cell));
  copy_cells<Real, window_columns>(sink.to.at(row.x, row.y, row.z), cells, row.count);
}

template <class Real>
void put_row(checking_sink<Real> const& sink, window_row<Real> const& row) {
  constexpr format_of<Real> format;
  Real cells[window_columns];
  row.interleave(cells);
  Real values[window_columns];
  copy_cells<Real, window_columns>(values, sink.to.at(row.x, row.y, row.z), row.count);
  std::fill(values + row.count, std::end(values), Real{NAN});  // which is within no limits
  u8 doubtful[window_columns];
  for (u32 i = 0; i < window_columns; ++i) doubtful[i] = sink.may_miss(format, values[i], cells[i]);
  for (u32 i = 0; sink.has_fills && i < row.count; ++i)
    doubtful[i] |= static_cast<u8>(sink.gives_a_fill(format, cells[i]));

  for (u32 first = 0; first < row.count; first += 8) {
    for (u64 rest = load<u64>(doubtful + first); rest != 0; rest &= rest - 1) {
      u32 const i = first + static_cast<u32>(std::countr_zero(rest)) / 8;
      sink.check(format, values[i], cells[i], row.x + i, row.y, row.z);
    }
  }
}

template <direction Way, class Real, class Source, class Sink>
class row_walk {
 public:
  row_walk(window const& area, Source const& source, Sink const& sink)
      : window_{area}, source_{source}, sink_{sink} {}

  void run() {
    auto const first = static_cast<i32>(window_.z);
    if (window_.extents.size[2] == 1) {
      read_plane(planes_[0], first);
      return put_plane(planes_[0], first);
    }
    std::fill(&earlier_[0][0], &earlier_[0][0] + 4 * plane_cells, Real{0});
    i32 z = first - (is_forward ? 5 : 4);
    for (u32 step = 0; step < halo + halved(window_.planes); ++step, z += 2) {
      read_plane(planes_[0], z);
      read_plane(planes_[1], z + 1);
      lift_along_z();
      put_plane(planes_[0], z - 3);
      put_plane(planes_[1], z - 2);
    }
  }

 private:
  using plane = phased_plane<Real>;
  static constexpr u32 plane_cells = 4 * plane::phase_cells;
  static constexpr bool is_forward = Way == direction::forward;

  /// A window's rows are too short and too far apart for the processor to prefetch by itself.
  template <bool IsSplit>
  void prefetch_row(volume const& cells, u32 y, u32 z) const {
    u32 const* const size = window_.extents.size;
    if (z >= size[2]) return;
    constexpr u32 line_cells = 64 / sizeof(Real);
    u8 const* const row = cells.at(0, y, z);
    GAPLESS_UNROLL
    for (u32 i = 0; i < window_columns / line_cells + 2; ++i) {
      u32 const offset = IsSplit ? i / 2 * 2 * line_cells + i % 2 : i * line_cells;
      u32 const x = min(window_.x - min(window_.x, halo) + offset, size[0] - 1);
      __builtin_prefetch(row + (IsSplit ? split_place(x, size[0]) : x) * sizeof(Real), 0, 2);
    }
  }

  /// Cells that the level does not need are 0.
  void read_plane(plane& into, i32 z) const {
    u32 const* const size = window_.extents.size;
    u32 const columns = min(size[0] - window_.x, window_columns) + 2 * halo;
    u32 const rows = min(size[1] - window_.y + 2 * halo, plane::rows);
    if (columns < 2 * plane::pitch || rows < plane::rows) into = {};

    // The columns from `first` to `end` need no mirroring.
    u32 const first = window_.x == 0 ? halo : 0;
    u32 const end = min(size[0] - window_.x + halo, columns) / 2 * 2;
    u32 const from_z = mirrored(z, size[2]);
    for (u32 y = 0; y < rows; ++y) {
      u32 const from_y = mirrored(static_cast<i32>(window_.y + y - halo), size[1]);
      u8 const* const row = source_.from.at(0, from_y, from_z);
      prefetch_row<!is_forward>(source_.from, from_y, from_z + 1);
      read_pairs(source_, row, window_.x + first - halo, (end - first) / 2,
                 into.half_row(y, 0) + first / 2, into.half_row(y, 1) + first / 2);
      auto const read_mirrored = [&](u32 x) {
        into.half_row(y, x % 2)[x / 2] =
            read_cell(source_, row, mirrored(static_cast<i32>(window_.x + x - halo), size[0]));
      };
      for (u32 x = 0; x < first; ++x) read_mirrored(x);
      for (u32 x = end; x < columns; ++x) read_mirrored(x);
    }
    into.template lift_along_x_and_y<Way>();
  }

  void lift_along_z() {
    for (u32 i = 0; i < plane_cells; ++i) {
      lifting_pipe<Way, Real> pipe{
          {earlier_[0][i], earlier_[1][i], earlier_[2][i], earlier_[3][i]}};
      pipe.advance(planes_[0].cells[i], planes_[1].cells[i]);
      GAPLESS_UNROLL
      for (u32 step = 0; step < 4; ++step) earlier_[step][i] = pipe.earlier[step];
    }
  }

  void put_plane(plane& from, i32 z) const {
    if (static_cast<u32>(z) - window_.z >= window_.planes) return;
    u32 const* const size = window_.extents.size;
    for (u32 y = 0; y < min(size[1] - window_.y, plane::rows - 2 * halo); ++y) {
      prefetch_row<is_forward>(sink_.to, window_.y + y, z + 1);
      put_row(sink_,
              window_row<Real>{from.half_row(y + halo, 0) + halo / 2,
                               from.half_row(y + halo, 1) + halo / 2, window_.x, window_.y + y,
                               static_cast<u32>(z), min(size[0] - window_.x, window_columns)});
    }
  }

  window const& window_;
  Source const& source_;
  Sink const& sink_;
  plane planes_[2];
  Real earlier_[4][plane_cells];
};

/// The CPU's `Block` for lifting.
struct serial_lifting_block {
  template <class T>
  using lanes = std::array<T, block_threads>;

  template <class Body>
  static GAPLESS_INLINE void each(Body const& body) {
    serial_warp::for_each(block_threads, body);
  }
  template <class Body>
  static GAPLESS_INLINE void each_nosync(Body const& body) {
    each(body);
  }
  static void prefetch_l2(u8 const* /*address*/) {}
};

template <direction Way, class Real, class Source, class Sink>
[[gnu::noinline]] void walk_rows(window const& area, Source const& source, Sink const& sink) {
  auto const walker = std::make_unique<row_walk<Way, Real, Source, Sink>>(area, source, sink);
  with_fastest_instructions([&] { walker->run(); });
}

/// The passes of levels.hpp find this overload.
template <direction Way, class Real, class Source, class Sink>
GAPLESS_INLINE void walk(serial_lifting_block block, window_memory<Real>& memory,
                         window const& area, Source const& source, Sink const& sink) {
  u32 const* const size = area.extents.size;
  if (size[0] > 1 && size[1] > 1 && suits_rows(source) && suits_rows(sink))
    return walk_rows<Way, Real>(area, source, sink);
  window_walk<Way, Real, Source, Sink>{memory, area, source, sink}.run(block);
}

}  // namespace gapless::detail::wavelet
