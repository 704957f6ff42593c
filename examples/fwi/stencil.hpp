// The arithmetic of the wave equation, shared by the CPU and the GPU.
//
//   (1 + d) u[n+1] = 2 u[n] - (1 - d) u[n-1] + c (L u[n] + f[n])
//
// L is the 8th-order Laplacian, c = (speed * dt / spacing)^2, and d is the sponge. Divided by c the
// scheme is symmetric in space, so its exact adjoint is the same step run backwards in time, with
// the residuals r as f. For that adjoint field a, and a misfit of half the squared residuals,
//
//   d misfit / d log(speed) = 2 * sum over n of u[n] (L a[n] + r[n])
//
// which the adjoint step accumulates while it has L a[n] in registers.
//
// Invariants
//   - Fields are float32 in C order (z, y, x), with z down. In 2D there is one y.
//   - Fields are 16-byte aligned and nx is a multiple of 4, so every access is one aligned quad.
//   - The outermost `radius` cells are never written, and stay zero.
//   - Sources and receivers are distinct cells outside the sponge, where d is zero.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define FWI_INLINE __host__ __device__ __forceinline__
#else
#define FWI_INLINE inline
#endif

namespace fwi {

inline constexpr int radius = 4;
inline constexpr int lanes = 4;
static_assert(radius == lanes, "the neighbours along x are exactly the two adjacent quads");

struct grid {
  int nz = 0;
  int ny = 1;
  int nx = 0;

  [[nodiscard]] FWI_INLINE bool is_3d() const { return ny > 1; }
  [[nodiscard]] FWI_INLINE std::int64_t at(int z, int y, int x) const {
    return (std::int64_t{z} * ny + y) * nx + x;
  }
  [[nodiscard]] FWI_INLINE std::int64_t cells() const { return at(nz, 0, 0); }
  [[nodiscard]] FWI_INLINE std::size_t bytes() const { return cells() * sizeof(float); }
};

/// gradient += weight * snapshot * (L a + r). Without a snapshot, a step does no imaging.
struct imaging {
  float const* snapshot = nullptr;
  float* gradient = nullptr;
  float weight = 0;
};

struct step_args {
  grid size;
  float const* courant2;
  float const* damping;  ///< The profiles along x, y and z, end to end. d is their sum.
  float const* now;
  float* other;  ///< Holds the step before `now`, and receives the one after.
  imaging image;
};

struct inject_args {
  int count;
  std::int64_t const* cells;
  float const* amplitudes;
  float const* courant2;
  float* field;
  imaging image;
};

struct record_args {
  int count;
  std::int64_t const* cells;
  float const* field;
  float const* observed;  ///< Subtracted, unless null.
  float* traces;
};

/// Neighbours along x.
struct alignas(16) quad {
  float lane[lanes];
};

FWI_INLINE quad load_quad(float const* from) {
#ifdef __CUDA_ARCH__
  float4 const v = *reinterpret_cast<float4 const*>(from);
  return {{v.x, v.y, v.z, v.w}};
#else
  quad values;
  std::memcpy(&values, from, sizeof values);
  return values;
#endif
}

FWI_INLINE void store_quad(float* to, quad const& values) {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<float4*>(to) = {values.lane[0], values.lane[1], values.lane[2], values.lane[3]};
#else
  std::memcpy(to, &values, sizeof values);
#endif
}

/// L at the quad `centre`. `column` holds that quad with its neighbours along z.
template <int Rank>
FWI_INLINE quad laplacian(float const* centre, quad const (&column)[2 * radius + 1], int nx) {
  constexpr float weight[] = {-205.F / 72, 8.F / 5, -1.F / 5, 8.F / 315, -1.F / 560};
  quad const left = load_quad(centre - lanes);
  quad const right = load_quad(centre + lanes);
  float row[3 * lanes];
  quad sum;
  for (int i = 0; i < lanes; ++i) {
    row[i] = left.lane[i];
    row[lanes + i] = column[radius].lane[i];
    row[2 * lanes + i] = right.lane[i];
    sum.lane[i] = Rank * weight[0] * column[radius].lane[i];
  }
  for (int k = 1; k <= radius; ++k) {
    quad const front = Rank == 3 ? load_quad(centre - k * nx) : quad{};
    quad const back = Rank == 3 ? load_quad(centre + k * nx) : quad{};
    for (int i = 0; i < lanes; ++i) {
      float ring = row[lanes + i - k] + row[lanes + i + k] + column[radius - k].lane[i] +
                   column[radius + k].lane[i];
      if constexpr (Rank == 3) ring += front.lane[i] + back.lane[i];
      sum.lane[i] += weight[k] * ring;
    }
  }
  return sum;
}

/// Steps the quad at (y, x) through at most `depth` planes from `top` down, passing its neighbours
/// along z through a queue of registers. Does nothing for a quad that is not in the interior.
template <int Rank, bool Images>
FWI_INLINE void step_column(step_args const& a, int top, int depth, int y, int x) {
  // Ahead of a wavefront values decay into subnormals, which slow a CPU many times over.
  constexpr float negligible = 1e-18F;

  auto const [nz, ny, nx] = a.size;
  if (x < radius || x >= nx - radius) return;
  if (Rank == 3 && (y < radius || y >= ny - radius)) return;
  int const bottom = top + depth < nz - radius ? top + depth : nz - radius;
  std::int64_t const plane = a.size.at(1, 0, 0);
  std::int64_t cell = a.size.at(top, y, x);
  quad const damping_x = load_quad(a.damping + x);
  float const damping_y = a.damping[nx + y];

  quad column[2 * radius + 1];
  for (int k = 0; k < 2 * radius; ++k)
    column[k + 1] = load_quad(a.now + cell + (k - radius) * plane);

  for (int z = top; z < bottom; ++z, cell += plane) {
    for (int k = 0; k < 2 * radius; ++k) column[k] = column[k + 1];
    column[2 * radius] = load_quad(a.now + cell + radius * plane);
    quad const before = load_quad(a.other + cell);
    quad const courant2 = load_quad(a.courant2 + cell);
    float const damping_yz = damping_y + a.damping[nx + ny + z];
    quad const curvature = laplacian<Rank>(a.now + cell, column, nx);

    if constexpr (Images) {
      quad const snapshot = load_quad(a.image.snapshot + cell);
      quad gradient = load_quad(a.image.gradient + cell);
      for (int i = 0; i < lanes; ++i) {
        gradient.lane[i] += a.image.weight * snapshot.lane[i] * curvature.lane[i];
      }
      store_quad(a.image.gradient + cell, gradient);
    }

    quad after;
    for (int i = 0; i < lanes; ++i) {
      float const d = damping_x.lane[i] + damping_yz;
      float const loss = 1 / (1 + d);  // a GPU divides slowly when the dividend is zero or tiny
      float const value = loss * (2 * column[radius].lane[i] - (1 - d) * before.lane[i] +
                                  courant2.lane[i] * curvature.lane[i]);
      after.lane[i] = fabsf(value) < negligible ? 0 : value;
    }
    store_quad(a.other + cell, after);
  }
}

FWI_INLINE void inject_point(inject_args const& a, int point) {
  std::int64_t const cell = a.cells[point];
  a.field[cell] += a.courant2[cell] * a.amplitudes[point];
  if (a.image.snapshot != nullptr) {
    a.image.gradient[cell] += a.image.weight * a.image.snapshot[cell] * a.amplitudes[point];
  }
}

FWI_INLINE void record_point(record_args const& a, int point) {
  a.traces[point] = a.field[a.cells[point]] - (a.observed != nullptr ? a.observed[point] : 0);
}

}  // namespace fwi
