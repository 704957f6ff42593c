#include "snapshots.hpp"

#include <cstdint>

namespace fwi {

gapless::mutable_array_view view_of(float* values, grid size) {
  std::uint64_t const nz = size.nz;
  std::uint64_t const ny = size.ny;
  std::uint64_t const nx = size.nx;
  return {values, gapless::dtype::float32,
          size.is_3d() ? gapless::shape{nz, ny, nx} : gapless::shape{nz, nx}};
}

stored_snapshots::stored_snapshots(solver& owner, gapless::options const& codec,
                                   std::size_t gpu_bytes, std::size_t host_bytes)
    : solver_{owner},
      store_{owner.device().device(),
             {.gpu_bytes = gpu_bytes,
              .host_bytes = host_bytes,
              .codec = codec,
              .plan = gapless::read_order::reverse}} {}

void stored_snapshots::begin_shot() { store_.clear(); }

void stored_snapshots::save(int index) {
  store_.put(index, view_of(solver_.wave().now.get(), solver_.plan().size),
             solver_.device().stream());
}

float const* stored_snapshots::load(int index) {
  float* const spare = solver_.wave().now.get();
  store_.take(index, view_of(spare, solver_.plan().size), solver_.device().stream());
  return spare;
}

exact_snapshots::exact_snapshots(solver& owner)
    : solver_{owner},
      fields_{owner.device().allocate<float>(owner.plan().snapshot_count() *
                                             owner.plan().size.cells())} {}

void exact_snapshots::save(int index) {
  solver_.device().copy(at(index), solver_.wave().now.get(), solver_.plan().size.bytes());
}

float* exact_snapshots::at(int index) const {
  return fields_.get() + (index - 1) * solver_.plan().size.cells();
}

}  // namespace fwi
