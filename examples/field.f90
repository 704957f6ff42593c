! Compresses a field under a bound, and parks it in a store.
!
!   gfortran $(gapless config --fortran-module) field.f90 $(gapless config --libs)
!
! With device addresses, as from OpenACC's host_data, set the call's device to 0.
program field
  use, intrinsic :: iso_c_binding
  use gapless
  implicit none

  real(c_double), parameter :: bound = 1d-4
  real(c_double), target :: u(96, 64, 48), back(96, 64, 48)
  integer(c_int8_t), allocatable, target :: frame(:)
  integer(c_int64_t), target :: room(GAPLESS_MAX_RANK)
  integer(c_int64_t) :: capacity, length
  type(gapless_array) :: input, output
  type(gapless_options) :: options
  type(gapless_call) :: here
  type(gapless_frame_info) :: info
  type(gapless_store_options) :: setup
  type(c_ptr) :: store
  integer(c_int) :: found
  integer :: i, j, k

  do concurrent (i=1:96, j=1:64, k=1:48)
    u(i, j, k) = sin(0.1d0*i + 0.07d0*j)*cos(0.05d0*k)
  end do
  input = gapless_describe(c_loc(u), GAPLESS_FLOAT64, shape(u), room)
  output = gapless_describe(c_loc(back), GAPLESS_FLOAT64, shape(back), room)
  options = gapless_options(flags=GAPLESS_ABS_ERROR, bound=bound)

  call check(gapless_max_frame_bytes(input, options, capacity))
  allocate (frame(capacity))
  call check(gapless_compress(here, input, options, c_loc(frame), capacity, length))
  call check(gapless_read_header(c_loc(frame), length, info))
  call check(gapless_verify(here, c_loc(frame), length, info%options, output))
  call check(gapless_decompress(here, c_loc(frame), length, info%options, output))
  if (maxval(abs(back - u)) > bound .or. info%shape(3) /= 96) error stop "the field has changed"
  print "(a, f0.1)", "within its bound at a ratio of ", real(c_sizeof(u))/real(length)

  setup = gapless_store_options(size=c_sizeof(setup), host_bytes=2_c_int64_t**26)
  call check(gapless_store_create(setup, store))
  call check(gapless_store_put(store, gapless_key(7), input, c_null_ptr, c_null_ptr))
  call check(gapless_store_flush(store))
  call check(gapless_store_contains(store, gapless_key(7), found))
  if (found == 0) error stop "the store has lost the field"
  call check(gapless_store_take(store, gapless_key(7), output, c_null_ptr))
  if (maxval(abs(back - u)) > 0) error stop "the store has changed the field"
  if (gapless_store_read(store, gapless_key(7), output, c_null_ptr) == GAPLESS_OK) error stop
  print "(a)", "once taken: "//gapless_message()
  call gapless_store_destroy(store)

contains

  subroutine check(code)
    integer(c_int), intent(in) :: code
    if (code == GAPLESS_OK) return
    print "(a)", gapless_message()
    error stop
  end subroutine

end program
