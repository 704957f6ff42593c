/* Compresses a field under a bound, as a solver with no stream would.
 *
 *   cc field.c $(gapless config --cflags --libs) -lm
 *
 * With device addresses, set the call's device to 0. */

#include <gapless/gapless.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { rows = 300, columns = 400 };

static void check(int code) {
  if (code == GAPLESS_OK) return;
  fprintf(stderr, "error %d: %s\n", code, gapless_last_error());
  exit(1);
}

int main(void) {
  static float u[rows][columns];
  static float back[rows][columns];
  for (int y = 0; y < rows; ++y) {
    for (int x = 0; x < columns; ++x) u[y][x] = sinf(0.03F * (float)x) * cosf(0.02F * (float)y);
  }
  uint64_t const shape[] = {rows, columns};
  gapless_array const input = {u, GAPLESS_FLOAT32, 2, shape, NULL};
  gapless_array const output = {back, GAPLESS_FLOAT32, 2, shape, NULL};
  gapless_options const options = {.flags = GAPLESS_ABS_ERROR, .bound = 1e-3};
  gapless_call const here = {.device = GAPLESS_CPU, .flags = GAPLESS_BLOCKING};

  uint64_t capacity = 0;
  uint64_t length = 0;
  check(gapless_max_frame_bytes(&input, &options, &capacity));
  void* const roomy = malloc(capacity);
  check(gapless_compress(&here, &input, &options, roomy, capacity, &length));

  /* Only a copy of the frame's true length saves memory. */
  void* const frame = malloc(length);
  check(gapless_copy(&here, frame, roomy, length));
  free(roomy);
  check(gapless_decompress(&here, frame, length, &options, &output));
  free(frame);

  for (int y = 0; y < rows; ++y) {
    for (int x = 0; x < columns; ++x) {
      if (fabs((double)back[y][x] - u[y][x]) > options.bound) return 1;
    }
  }
  printf("within its bound at a ratio of %.1f\n", (double)sizeof u / (double)length);
  return 0;
}
