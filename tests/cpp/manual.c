/* The manual's C example, for manual_test.cpp. Without OpenMP, `u` is a device pointer already. */

#include <gapless/gapless.h>
#include <stdio.h>

int put_from_openmp(int device, float* u, uint64_t const* shape, int64_t step) {
  int status = 0;

  gapless_store_options const options = {.size = sizeof options,
                                         .device = device,
                                         .flags = GAPLESS_BLOCKING | GAPLESS_REFUSE_HOST_POINTERS,
                                         .gpu_bytes = 4ULL << 30,
                                         .host_bytes = 32ULL << 30,
                                         .codec = {.flags = GAPLESS_REL_ERROR, .bound = 1e-3},
                                         .plan = GAPLESS_REVERSE};
  gapless_store* store;
  if (gapless_store_create(&options, &store) != 0) fprintf(stderr, "%s\n", gapless_last_error());

#pragma omp target data use_device_ptr(u)
  {
    gapless_array const field = {u, GAPLESS_FLOAT32, 3, shape, NULL};
    status = gapless_store_put(store, (gapless_key){step, NULL}, &field, NULL, NULL);
  }

  gapless_store_destroy(store);
  return status;
}
