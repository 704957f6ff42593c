#include "api/backend.hpp"

#include "core/driver.hpp"

namespace gapless::detail {

backend& backend::of(device where) {
  if (where.is_cuda()) require_gpu(where.ordinal());
#if GAPLESS_WITH_CUDA
  if (where.is_cuda()) return gpu_backend(where.ordinal());
#endif
  return cpu_backend();
}

}  // namespace gapless::detail
