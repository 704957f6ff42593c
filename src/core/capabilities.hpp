// What differs between the machines that gapless runs on.
//
// Only the standalone memcpy_async.hpp asks the driver any of this for itself. GAPLESS_WITHOUT in
// the environment lists members to switch off, with commas between them, so that one card can test
// the paths of the others.
#pragma once

#include <algorithm>
#include <string_view>

namespace gapless::detail {

struct gpu_capabilities {
  /// CUDA's stream-ordered allocator works. Some vGPUs lack it.
  bool memory_pools = true;

  /// Kernels and cudaMemcpyBatchAsync reach memory from cudaHostRegister at its host address. Under
  /// WSL2 they fault there, though memory from cudaHostAlloc works.
  bool registered_host_pointers = true;

  /// Kernels reach pageable memory, through HMM or ATS.
  bool pageable_access = true;

  /// Kernels may use cp.async.bulk, where they have been compiled for sm_90 or later.
  bool bulk_copies = true;

  /// A block may use all the shared memory that the GPU offers. Without this it keeps to 99 KiB,
  /// which every GPU from sm_80 on has.
  bool large_shared_memory = true;

  /// It is the GPU that the CUDA runtime gives to a thread that has chosen none.
  bool default_device = true;

  /// The shared memory that a block may use, of what the GPU has `offered`.
  [[nodiscard]] constexpr unsigned usable_shared_bytes(unsigned offered) const {
    return large_shared_memory ? offered : std::min(offered, 99U << 10);
  }
};

/// Switches off the members that `names` lists. Throws if one is unknown.
[[nodiscard]] gpu_capabilities without(gpu_capabilities all, std::string_view names);

}  // namespace gapless::detail
