// A warp's shared memory: one tile as 4096 floats, which every stage rewrites in place. On a GPU
// the quads are swizzled against bank conflicts.
//
// The floats count steps of the quantiser, so only the first stage of encoding and the last of
// decoding know the dtype. Integers are held as floats too, and their sums are exact below 2^24.
#pragma once

#include "codec/common/format.hpp"
#include "simt/quads.hpp"

namespace gapless::detail::common {

/// A group is 16 quads that are coded with one table.
inline constexpr u32 group_quads = 16;
inline constexpr u32 tile_groups = tile_quads / group_quads;

/// The XOR swizzle of a quad's index. It mixes high bits into the three that select the banks, so
/// that eight lanes on consecutive rows, columns or groups have no bank conflict. It is its own
/// inverse, and is linear under XOR, so the offsets of an index's parts can be combined by XOR.
constexpr u32 swizzled(u32 index) {
#ifdef __CUDA_ARCH__
  index ^= (index >> 3 & 3) | ((index >> 4 ^ index >> 6) & 4);
#endif
  return index;
}

constexpr u32 quad_offset(u32 index) { return swizzled(index) * vec_bytes; }
constexpr u32 quad_offset(slot at) {
  return quad_offset(at.batch) ^ (quad_offset(at.row) ^ quad_offset(at.lane));
}
constexpr u32 cell_offset(u32 index) { return quad_offset(index / 4) + index % 4 * 4; }
constexpr u32 cell_offset(slot at) {
  return cell_offset(at.batch) ^ (cell_offset(at.row) ^ cell_offset(at.lane));
}

template <class Each>
GAPLESS_INLINE vec16 vec_of(Each const& each) {
  return {{each(0), each(1), each(2), each(3)}};
}

GAPLESS_INLINE u32 count_bits(vec16 const& bits) {
  return popcount(bits.word[0]) + popcount(bits.word[1]) + popcount(bits.word[2]) +
         popcount(bits.word[3]);
}

/// One bit for each cell. Lane i looks after cells 128 i to 128 i + 127, which is one vec16.
struct alignas(16) cell_mask {
  u8 bytes[tile_cells / 8];

  [[nodiscard]] GAPLESS_INLINE bool test(u32 cell) const {
    return (bytes[cell / 8] >> cell % 8 & 1) != 0;
  }
  [[nodiscard]] GAPLESS_INLINE u32 of_quad(u32 index) const {
    return bytes[index / 2] >> index % 2 * 4 & 15;
  }
  [[nodiscard]] GAPLESS_INLINE u32 of_run(u32 run) const { return load<u16>(bytes + 2 * run); }
  GAPLESS_INLINE void set_run(u32 run, u32 bits) { store(bytes + 2 * run, static_cast<u16>(bits)); }

  [[nodiscard]] GAPLESS_INLINE vec16 of_lane(u32 lane) const {
    return load<vec16>(bytes + lane * vec_bytes);
  }
  GAPLESS_INLINE void set_lane(u32 lane, vec16 const& bits) {
    store(bytes + lane * vec_bytes, bits);
  }

  /// ORs `bits` into the mask from `cell` up, within one word. Lanes may do this at the same time.
  template <class Warp>
  GAPLESS_INLINE void set(Warp warp, u32 cell, u32 bits) {
    if (bits != 0) warp.set_bits(bytes + cell / 32 * 4, bits << cell % 32);
  }

  /// Like the next, it waits for the lanes that still read the mask, and ends with a barrier.
  template <class Warp>
  GAPLESS_INLINE void clear(Warp warp) {
    warp.barrier();
    warp.each([&](u32 lane) { set_lane(lane, {}); });
  }

  template <class Warp>
  GAPLESS_INLINE void remove(Warp warp, cell_mask const& cells) {
    warp.barrier();
    warp.each([&](u32 lane) {
      vec16 const own = of_lane(lane);
      vec16 const removed = cells.of_lane(lane);
      set_lane(lane, vec_of([&](u32 i) { return own.word[i] & ~removed.word[i]; }));
    });
  }

  template <class Warp>
  [[nodiscard]] GAPLESS_INLINE u32 count(Warp warp) const {
    return warp.sum([&](u32 lane) { return count_bits(of_lane(lane)); });
  }
};

struct alignas(16) workspace {
  u8 cells[tile_cells * sizeof(float)];
  cell_mask mask;  ///< The cells that are masked. The encoder reuses it for corrections.
  u16 group_offsets[group_quads];  ///< XOR these with the offset of a group's first quad.
  u8 classes[tile_groups];         ///< By group: how large its integers are. 0 if all are zero.
  u8 active[tile_groups];          ///< The groups whose class is not 0, in order.

  [[nodiscard]] GAPLESS_INLINE quad at_offset(u32 offset) const {
    return load<quad>(cells + offset);
  }
  GAPLESS_INLINE void set_at_offset(u32 offset, quad const& values) {
    store(cells + offset, values);
  }

  [[nodiscard]] GAPLESS_INLINE float cell(u32 index) const {
    return load<float>(cells + cell_offset(index));
  }
  GAPLESS_INLINE void set_cell(u32 index, float value) { store(cells + cell_offset(index), value); }

  /// A run is 16 neighbouring cells.
  GAPLESS_INLINE void read_run(u32 run, float (&values)[16]) const {
    GAPLESS_UNROLL
    for (u32 part = 0; part < 4; ++part) {
      quad const part_values = at_offset(quad_offset(4 * run) ^ quad_offset(part));
      GAPLESS_UNROLL
      for (u32 i = 0; i < 4; ++i) values[4 * part + i] = part_values[i];
    }
  }

  GAPLESS_INLINE void write_run(u32 run, float const (&values)[16]) {
    GAPLESS_UNROLL
    for (u32 part = 0; part < 4; ++part) {
      float const* const part_values = values + 4 * part;
      set_at_offset(quad_offset(4 * run) ^ quad_offset(part),
                    quad{part_values[0], part_values[1], part_values[2], part_values[3]});
    }
  }

#ifndef __CUDACC__
  /// Four runs from `run` on. Each of `values` has one cell of each.
  GAPLESS_INLINE void read_run(u32 run, quad (&values)[16]) const {
    GAPLESS_UNROLL
    for (u32 i = 0; i < 16; ++i) values[i] = at_offset(quad_offset(4 * (run + i % 4) + i / 4));
    GAPLESS_UNROLL
    for (u32 i = 0; i < 16; i += 4) transpose(values + i);
  }

  GAPLESS_INLINE void write_run(u32 run, quad (&values)[16]) {
    GAPLESS_UNROLL
    for (u32 i = 0; i < 16; i += 4) transpose(values + i);
    GAPLESS_UNROLL
    for (u32 i = 0; i < 16; ++i) set_at_offset(quad_offset(4 * (run + i % 4) + i / 4), values[i]);
  }
#endif

  template <class Warp>
  GAPLESS_INLINE void clear(Warp warp) {
    warp.each([&](u32 lane) {
      GAPLESS_UNROLL_BY(8)
      for (u32 row = 0; row < tile_quads / warp_lanes; ++row) {
        set_at_offset((row * warp_lanes + lane) * vec_bytes, quad{});
      }
    });
  }
};

inline constexpr u32 tile_runs = tile_cells / 16;

/// A lane's share of a pass along y or z: 16 cells, `stride` apart, from each of a few lines that
/// are neighbours along x. A `Lines` holds one cell of each line.
template <class Lines>
class column {
 public:
  static constexpr u32 width = sizeof(Lines) / 4;
  static constexpr u32 in_a_tile = tile_runs / width;

  GAPLESS_INLINE column(u32 index, u32 stride)
      : first_{(index * width & (stride - 1)) | (index * width & ~(stride - 1)) << 4},
        stride_{stride} {}

  [[nodiscard]] GAPLESS_INLINE u32 first_cell() const { return first_; }

  GAPLESS_INLINE void read(workspace const& work, Lines (&values)[16]) const {
    GAPLESS_UNROLL
    for (u32 i = 0; i < 16; ++i) values[i] = load<Lines>(work.cells + offset(i));
  }

  GAPLESS_INLINE void write(workspace& work, Lines const (&values)[16]) const {
    GAPLESS_UNROLL
    for (u32 i = 0; i < 16; ++i) store(work.cells + offset(i), values[i]);
  }

 private:
  /// The offset is built from the bits of `i`, so that 16 offsets need only four swizzles.
  [[nodiscard]] GAPLESS_INLINE u32 offset(u32 i) const {
#ifdef __CUDA_ARCH__
    u32 offset = cell_offset(first_);
    GAPLESS_UNROLL
    for (u32 bit = 8; bit > 0; bit /= 2)
      offset ^= (i & bit) != 0 ? quad_offset(bit * stride_ / 4) : 0;
    return offset;
#else
    return cell_offset(first_ + i * stride_);
#endif
  }

  u32 first_;
  u32 stride_;
};

}  // namespace gapless::detail::common
