/* Writes a field into an HDF5 file through gapless's filter, and reads it back. */

#include <gapless/gapless.h>
#include <hdf5.h>
#include <math.h>
#include <stdio.h>

enum { rows = 300, columns = 400 };

static float field[rows][columns];
static float restored[rows][columns];

int main(void) {
  for (int y = 0; y < rows; ++y) {
    for (int x = 0; x < columns; ++x) field[y][x] = sinf(0.01F * (float)x + 0.02F * (float)y);
  }

  gapless_options const options = {.flags = GAPLESS_ABS_ERROR, .bound = 1e-3};
  uint32_t parameters[GAPLESS_HDF5_MAX_PARAMETERS];
  uint64_t count = 0;
  if (gapless_hdf5_parameters(&options, parameters, &count) != GAPLESS_OK) {
    puts(gapless_last_error());
    return 1;
  }

  /* With this call, the program needs no HDF5_PLUGIN_PATH. */
  H5Zregister(gapless_hdf5_filter_class());

  hsize_t const shape[] = {rows, columns};
  hsize_t const chunk[] = {256, 256};
  hid_t const creation = H5Pcreate(H5P_DATASET_CREATE);
  H5Pset_chunk(creation, 2, chunk);
  H5Pset_filter(creation, GAPLESS_HDF5_FILTER, H5Z_FLAG_MANDATORY, count, parameters);

  hid_t const file = H5Fcreate("field.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
  hid_t const space = H5Screate_simple(2, shape, NULL);
  hid_t dataset =
      H5Dcreate2(file, "u", H5T_NATIVE_FLOAT, space, H5P_DEFAULT, creation, H5P_DEFAULT);
  if (H5Dwrite(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, field) < 0) return 1;
  if (H5Dclose(dataset) < 0) return 1; /* HDF5 compresses the chunks in its cache only now. */

  dataset = H5Dopen2(file, "u", H5P_DEFAULT);
  if (H5Dread(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, restored) < 0) return 1;
  double worst = 0;
  for (int y = 0; y < rows; ++y) {
    for (int x = 0; x < columns; ++x)
      worst = fmax(worst, fabs((double)field[y][x] - restored[y][x]));
  }
  printf("ratio %.1f, largest error %.3g\n", sizeof field / (double)H5Dget_storage_size(dataset),
         worst);
  H5Dclose(dataset);
  H5Sclose(space);
  H5Pclose(creation);
  return H5Fclose(file) < 0 || worst > options.bound;
}
