! Writes a field into an HDF5 file through gapless's filter, and reads it back.
! HDF5 finds the filter through HDF5_PLUGIN_PATH.
program hdf5_field
  use gapless
  use hdf5
  implicit none

  integer(hsize_t), parameter :: extents(2) = [400, 300], chunk(2) = [256, 256]
  real(c_double), allocatable :: field(:, :), restored(:, :)
  type(gapless_options) :: options
  integer(c_int32_t) :: parameters(GAPLESS_HDF5_MAX_PARAMETERS)
  integer(c_int64_t) :: count
  integer(hid_t) :: file, space, creation, dataset
  integer(hsize_t) :: stored
  integer :: status, x, y

  allocate (field(extents(1), extents(2)), restored(extents(1), extents(2)))
  do concurrent(x=1:400, y=1:300)
    field(x, y) = sin(0.01d0*x + 0.02d0*y)
  end do

  options = gapless_options(flags=GAPLESS_ABS_ERROR, bound=1d-3)
  if (gapless_hdf5_parameters(options, parameters, count) /= GAPLESS_OK) error stop gapless_message()

  call h5open_f(status)
  call h5pcreate_f(H5P_DATASET_CREATE_F, creation, status)
  call h5pset_chunk_f(creation, 2, chunk, status)
  call h5pset_filter_f(creation, GAPLESS_HDF5_FILTER, 0, count, parameters, status)

  call h5fcreate_f("field.h5", H5F_ACC_TRUNC_F, file, status)
  call h5screate_simple_f(2, extents, space, status)
  call h5dcreate_f(file, "u", H5T_NATIVE_DOUBLE, space, dataset, status, creation)
  if (status /= 0) error stop "cannot create the dataset"
  call h5dwrite_f(dataset, H5T_NATIVE_DOUBLE, field, extents, status)
  if (status /= 0) error stop "cannot write the dataset"
  call h5dclose_f(dataset, status)

  call h5dopen_f(file, "u", dataset, status)
  call h5dread_f(dataset, H5T_NATIVE_DOUBLE, restored, extents, status)
  if (status /= 0 .or. maxval(abs(restored - field)) > options%bound) error stop "wrong values"
  call h5dget_storage_size_f(dataset, stored, status)
  print '(a, f0.1, a, es8.2)', "ratio ", 8d0*size(field)/stored, ", largest error ", &
    maxval(abs(restored - field))
  call h5dclose_f(dataset, status)
  call h5fclose_f(file, status)
  call h5close_f(status)
end program
