#include "api/backend.hpp"

#include "core/driver.hpp"
#include "core/fail.hpp"

namespace gapless::detail {

backend& backend::of(device where) {
  if (!where.is_cuda()) return cpu_backend();
#if GAPLESS_WITH_CUDA
  if (where.ordinal() >= 0 && where.ordinal() < gpu_count()) return gpu_backend(where.ordinal());
#endif
  if (gpu_count() == 0) {
    fail(errc::no_gpu, "cannot use ", to_string(where), ": ", driver().why_no_gpu);
  }
  fail(errc::no_gpu, "cannot use ", to_string(where), ": the GPUs here are numbered 0 to ",
       gpu_count() - 1);
}

}  // namespace gapless::detail
