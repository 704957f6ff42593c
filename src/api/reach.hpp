// Which memory a GPU's kernels can use, as a plain function of plain values.
#pragma once

#include "core/capabilities.hpp"
#include "core/fail.hpp"
#include "gapless/memory_span.hpp"

namespace gapless::detail {

struct pointer_facts {
  memory_kind kind;
  int ordinal;             ///< Of the GPU that holds device memory.
  bool is_device_address;  ///< The GPU sees that memory at the same address as the host.
};

/// Throws if kernels on GPU `ordinal` would fault there. The message calls the memory `role`.
inline void require_in_reach(pointer_facts const& memory, char const* role, int ordinal,
                             gpu_capabilities const& gpu) {
  if (memory.kind == memory_kind::pageable && !gpu.pageable_access) {
    fail(errc::invalid_argument, role, " is in pageable host memory, which cuda:", ordinal,
         " cannot reach; use device, managed or pinned memory, or a context on the CPU");
  }
  if (memory.kind == memory_kind::pinned && !gpu.registered_host_pointers &&
      !memory.is_device_address) {
    fail(errc::invalid_argument, role, " is in memory from cudaHostRegister, which cuda:", ordinal,
         " cannot reach at its host address; use cudaHostAlloc or a pinned pool");
  }
  if (memory.kind == memory_kind::device && memory.ordinal != ordinal) {
    fail(errc::invalid_argument, role, " is on cuda:", memory.ordinal,
         ", but this context runs on cuda:", ordinal);
  }
}

}  // namespace gapless::detail
