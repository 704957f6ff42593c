// The ways of getting the forward wave to the backward sweep.
//
// Snapshot i is the wave after i * every steps. A shot saves 1, 2, ... in order and then loads
// them in reverse. Both calls are ordered on the solver's stream, and the solver outlives its
// keeper.
#pragma once

#include <cstddef>
#include <gapless/gapless.hpp>
#include <memory>

#include "solver.hpp"

namespace fwi {

class snapshots {
 public:
  virtual ~snapshots() = default;

  virtual void begin_shot() {}

  /// Offers `solver::wave()`, which the next step overwrites.
  virtual void save(int index) = 0;

  /// On the device, and valid for the work that is enqueued before the next `load`.
  [[nodiscard]] virtual float const* load(int index) = 0;
};

/// One field of the solver's grid, as gapless sees it.
[[nodiscard]] gapless::mutable_array_view view_of(float* values, grid size);

/// Compressed, in a `gapless::store`.
class stored_snapshots final : public snapshots {
 public:
  stored_snapshots(solver& owner, gapless::options const& codec, std::size_t gpu_bytes,
                   std::size_t host_bytes);

  void begin_shot() override;
  void save(int index) override;
  float const* load(int index) override;

  [[nodiscard]] gapless::store& store() { return store_; }

 private:
  solver& solver_;
  gapless::store store_;
};

/// Whole, in the device's own memory.
class exact_snapshots final : public snapshots {
 public:
  explicit exact_snapshots(solver& owner);

  void save(int index) override;
  float const* load(int index) override { return at(index); }

  [[nodiscard]] float* at(int index) const;

 private:
  solver& solver_;
  device_array<float> fields_;
};

/// Keeps nothing, and images with the last forward field: the right work, and a wrong gradient.
class no_snapshots final : public snapshots {
 public:
  explicit no_snapshots(solver& owner) : solver_{owner} {}

  void save(int /*index*/) override {}
  float const* load(int /*index*/) override { return solver_.wave().now.get(); }

 private:
  solver& solver_;
};

/// Recomputed from as many checkpoints, of two fields each, as fit in `bytes`.
[[nodiscard]] std::unique_ptr<snapshots> make_checkpoints(solver& owner, std::size_t bytes);

/// Whole, in pinned host memory, through two fields on the GPU. Defined only in a build with CUDA.
[[nodiscard]] std::unique_ptr<snapshots> make_pinned_snapshots(solver& owner);

}  // namespace fwi
