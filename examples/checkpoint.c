/* Parks a solver's snapshots from C, with no stream, and takes them back in reverse. */

#include <gapless/gapless.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { edge = 128, steps = 50 };

static void check(int code) {
  if (code == GAPLESS_OK) return;
  fprintf(stderr, "error %d: %s\n", code, gapless_last_error());
  exit(1);
}

static float wave(int step, int cell) {
  int const phase = cell % edge + cell / edge - 2 * step;
  return sinf(0.05F * (float)phase);
}

int main(void) {
  static float field[edge * edge];
  uint64_t const shape[] = {edge, edge};
  gapless_array const array = {field, GAPLESS_FLOAT32, 2, shape, NULL};

  /* A solver on a GPU would pass device addresses, and add GAPLESS_REFUSE_HOST_POINTERS. */
  gapless_store_options const options = {.size = sizeof options,
                                         .device = gapless_gpu_count() > 0 ? 0 : GAPLESS_CPU,
                                         .flags = GAPLESS_BLOCKING,
                                         .gpu_bytes = 16 << 20,
                                         .host_bytes = 16 << 20,
                                         .codec = {.flags = GAPLESS_ABS_ERROR, .bound = 1e-3},
                                         .plan = GAPLESS_REVERSE};
  gapless_store* store = NULL;
  check(gapless_store_create(&options, &store));
  for (int step = 0; step < steps; ++step) {
    for (int cell = 0; cell < edge * edge; ++cell) field[cell] = wave(step, cell);
    check(gapless_store_put(store, (gapless_key){step, NULL}, &array, NULL, NULL));
  }

  gapless_store_stats stats = {.size = sizeof stats};
  check(gapless_store_flush(store));
  check(gapless_store_get_stats(store, &stats));
  double worst = 0;
  for (int step = steps - 1; step >= 0; --step) {
    check(gapless_store_take(store, (gapless_key){step, NULL}, &array, NULL));
    for (int cell = 0; cell < edge * edge; ++cell)
      worst = fmax(worst, fabs((double)field[cell] - wave(step, cell)));
  }
  int const missing = gapless_store_take(store, (gapless_key){0, NULL}, &array, NULL);
  gapless_store_destroy(store);
  printf("%d snapshots at ratio %.1f came back within %.2g\n", steps, stats.ratio, worst);
  return worst <= 1e-3 && missing == GAPLESS_MISSING_KEY ? 0 : 1;
}
