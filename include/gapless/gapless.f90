! The C interface of gapless, for Fortran 2008. Compile this file with your own.
!
! gapless.h says what each call does. A shape lists the slowest axis first, so it is the reverse of
! a Fortran array's: gapless_describe sees to that.
module gapless
  use, intrinsic :: iso_c_binding
  implicit none

  integer(c_int), parameter :: GAPLESS_OK = 0, GAPLESS_CPU = -1, GAPLESS_MAX_RANK = 16
  integer(c_int), parameter :: GAPLESS_INVALID_ARGUMENT = 1, GAPLESS_BUFFER_TOO_SMALL = 2, &
    GAPLESS_NOT_GAPLESS_DATA = 3, GAPLESS_UNSUPPORTED_FORMAT = 4, GAPLESS_TRUNCATED = 5, &
    GAPLESS_CORRUPT = 6, GAPLESS_CHECKSUM_MISMATCH = 7, GAPLESS_DESCRIPTOR_MISMATCH = 8, &
    GAPLESS_NO_GPU = 9, GAPLESS_CUDA = 10, GAPLESS_OUT_OF_MEMORY = 11, GAPLESS_IO = 12, &
    GAPLESS_OVER_BUDGET = 13, GAPLESS_FALLBACK = 14, GAPLESS_MISSING_KEY = 15, &
    GAPLESS_MISSING_LIBRARY = 16, GAPLESS_REFERENCE_MISMATCH = 17, GAPLESS_INTERNAL = 255
  integer(c_int), parameter :: GAPLESS_INT8 = 2, GAPLESS_UINT8 = 3, GAPLESS_INT16 = 4, &
    GAPLESS_INT32 = 6, GAPLESS_INT64 = 8, GAPLESS_FLOAT32 = 12, GAPLESS_FLOAT64 = 13, &
    GAPLESS_COMPLEX64 = 15, GAPLESS_COMPLEX128 = 16
  integer(c_int), parameter :: GAPLESS_RAW = -1, GAPLESS_DEFAULT_CODEC = 0, GAPLESS_LOSSLESS = 1, &
    GAPLESS_LORENZO = 2, GAPLESS_COSINE = 3, GAPLESS_WAVELET = 4, GAPLESS_ZSTD = 5, GAPLESS_LZ4 = 6, &
    GAPLESS_MATRIX = 7, GAPLESS_MATRIX_SMALL = 8, GAPLESS_DIFFERENCE = 9
  integer(c_int), parameter :: GAPLESS_ABS_ERROR = 1, GAPLESS_REL_ERROR = 2, GAPLESS_HAS_FILL = 4, &
    GAPLESS_POINTWISE_ERROR = 8
  integer(c_int), parameter :: GAPLESS_MAX_FILL_VALUES = 4
  integer(c_int), parameter :: GAPLESS_HDF5_FILTER = 51024, GAPLESS_HDF5_MAX_PARAMETERS = 11
  integer(c_int), parameter :: GAPLESS_NO_PLAN = 0, GAPLESS_FORWARD = 1, GAPLESS_REVERSE = 2
  integer(c_int), parameter :: GAPLESS_BLOCKING = 1, GAPLESS_REFUSE_HOST_POINTERS = 2, &
    GAPLESS_TRUSTED = 4, GAPLESS_NO_ARRAY_LIMIT = 8

  type, bind(c) :: gapless_options
    integer(c_int32_t) :: codec = GAPLESS_DEFAULT_CODEC, flags = 0
    real(c_double) :: bound = 0, fill_value = 0
    integer(c_int64_t) :: chunk_bytes = 0, reserved(4) = 0
  end type

  type, bind(c) :: gapless_array
    type(c_ptr) :: data = c_null_ptr
    integer(c_int32_t) :: dtype = 0, rank = 0
    type(c_ptr) :: shape = c_null_ptr, strides = c_null_ptr
  end type

  type, bind(c) :: gapless_call
    integer(c_int32_t) :: device = GAPLESS_CPU, flags = GAPLESS_BLOCKING
    type(c_ptr) :: stream = c_null_ptr
  end type

  type, bind(c) :: gapless_frame_info
    integer(c_int64_t) :: frame_bytes
    integer(c_int32_t) :: dtype, rank
    integer(c_int64_t) :: shape(GAPLESS_MAX_RANK)
    type(gapless_options) :: options
  end type

  type, bind(c) :: gapless_key
    integer(c_int64_t) :: number = 0
    type(c_ptr) :: name = c_null_ptr
  end type

  type, bind(c) :: gapless_store_options
    integer(c_int64_t) :: size = 0 ! Set it to its c_sizeof.
    integer(c_int32_t) :: device = GAPLESS_CPU, flags = GAPLESS_BLOCKING
    integer(c_int64_t) :: gpu_bytes = 0, host_bytes = 0, disk_bytes = 0
    type(c_ptr) :: disk_folder = c_null_ptr
    type(gapless_options) :: codec = gapless_options()
    integer(c_int64_t) :: plan = GAPLESS_NO_PLAN
  end type

  interface
    integer(c_int) function gapless_version() bind(c)
      import
    end function

    integer(c_int) function gapless_gpu_count() bind(c)
      import
    end function

    integer(c_int) function gapless_set_threads(threads) bind(c)
      import
      integer(c_int32_t), value :: threads
    end function

    integer(c_int) function gapless_add_fill_value(options, value) bind(c)
      import
      type(gapless_options), intent(inout) :: options
      real(c_double), value :: value
    end function

    integer(c_int) function gapless_fill_values(options, values, count) bind(c)
      import
      type(gapless_options), intent(in) :: options
      real(c_double), intent(out) :: values(GAPLESS_MAX_FILL_VALUES)
      integer(c_int32_t), intent(out) :: count
    end function

    integer(c_int) function gapless_max_frame_bytes(array, options, bytes) bind(c)
      import
      type(gapless_array), intent(in) :: array
      type(gapless_options), intent(in) :: options
      integer(c_int64_t), intent(out) :: bytes
    end function

    integer(c_int) function gapless_compress(call, array, options, frame, capacity, length) bind(c)
      import
      type(gapless_call), intent(in) :: call
      type(gapless_array), intent(in) :: array
      type(gapless_options), intent(in) :: options
      type(c_ptr), value :: frame
      integer(c_int64_t), value :: capacity
      integer(c_int64_t), intent(out) :: length
    end function

    integer(c_int) function gapless_decompress(call, frame, bytes, options, out) bind(c)
      import
      type(gapless_call), intent(in) :: call
      type(c_ptr), value :: frame
      integer(c_int64_t), value :: bytes
      type(gapless_options), intent(in) :: options
      type(gapless_array), intent(in) :: out
    end function

    integer(c_int) function gapless_find_bound(call, array, ratio, psnr, options) bind(c)
      import
      type(gapless_call), intent(in) :: call
      type(gapless_array), intent(in) :: array
      real(c_double), value :: ratio, psnr
      type(gapless_options), intent(inout) :: options
    end function

    integer(c_int) function gapless_verify(call, frame, bytes, options, array) bind(c)
      import
      type(gapless_call), intent(in) :: call
      type(c_ptr), value :: frame
      integer(c_int64_t), value :: bytes
      type(gapless_options), intent(in) :: options
      type(gapless_array), intent(in) :: array
    end function

    integer(c_int) function gapless_read_header(frame, bytes, info) bind(c)
      import
      type(c_ptr), value :: frame
      integer(c_int64_t), value :: bytes
      type(gapless_frame_info), intent(out) :: info
    end function

    integer(c_int) function gapless_read_header_within(frame, bytes, max_array_bytes, info) bind(c)
      import
      type(c_ptr), value :: frame
      integer(c_int64_t), value :: bytes, max_array_bytes
      type(gapless_frame_info), intent(out) :: info
    end function

    integer(c_int) function gapless_check(call) bind(c)
      import
      type(gapless_call), intent(in) :: call
    end function

    integer(c_int) function gapless_copy(call, to, from, bytes) bind(c)
      import
      type(gapless_call), intent(in) :: call
      type(c_ptr), value :: to, from
      integer(c_int64_t), value :: bytes
    end function

    integer(c_int) function gapless_store_create(options, made) bind(c)
      import
      type(gapless_store_options), intent(in) :: options
      type(c_ptr), intent(out) :: made
    end function

    subroutine gapless_store_destroy(store) bind(c)
      import
      type(c_ptr), value :: store
    end subroutine

    ! `codec` is the c_loc of some options, or c_null_ptr for the store's.
    integer(c_int) function gapless_store_put(store, key, array, codec, stream) bind(c)
      import
      type(c_ptr), value :: store, codec, stream
      type(gapless_key), value :: key
      type(gapless_array), intent(in) :: array
    end function

    integer(c_int) function gapless_store_read(store, key, out, stream) bind(c)
      import
      type(c_ptr), value :: store, stream
      type(gapless_key), value :: key
      type(gapless_array), intent(in) :: out
    end function

    integer(c_int) function gapless_store_take(store, key, out, stream) bind(c)
      import
      type(c_ptr), value :: store, stream
      type(gapless_key), value :: key
      type(gapless_array), intent(in) :: out
    end function

    integer(c_int) function gapless_store_contains(store, key, found) bind(c)
      import
      type(c_ptr), value :: store
      type(gapless_key), value :: key
      integer(c_int), intent(out) :: found
    end function

    integer(c_int) function gapless_store_erase(store, key) bind(c)
      import
      type(c_ptr), value :: store
      type(gapless_key), value :: key
    end function

    integer(c_int) function gapless_store_prefetch(store, key) bind(c)
      import
      type(c_ptr), value :: store
      type(gapless_key), value :: key
    end function

    integer(c_int) function gapless_store_flush(store) bind(c)
      import
      type(c_ptr), value :: store
    end function

    ! `folder` ends with c_null_char, here and below.
    integer(c_int) function gapless_store_persist(store, folder) bind(c)
      import
      type(c_ptr), value :: store
      character(kind=c_char), intent(in) :: folder(*)
    end function

    integer(c_int) function gapless_store_persist_new(store, folder) bind(c)
      import
      type(c_ptr), value :: store
      character(kind=c_char), intent(in) :: folder(*)
    end function

    integer(c_int) function gapless_store_open(folder, options, made) bind(c)
      import
      character(kind=c_char), intent(in) :: folder(*)
      type(gapless_store_options), intent(in) :: options
      type(c_ptr), intent(out) :: made
    end function

    integer(c_int) function gapless_store_clear(store) bind(c)
      import
      type(c_ptr), value :: store
    end function

    integer(c_int) function gapless_hdf5_parameters(options, parameters, count) bind(c)
      import
      type(gapless_options), intent(in) :: options
      integer(c_int32_t), intent(out) :: parameters(GAPLESS_HDF5_MAX_PARAMETERS)
      integer(c_int64_t), intent(out) :: count
    end function
  end interface

contains

  ! A contiguous array whose Fortran shape is `extents`. `room` is a `target` that outlasts it.
  function gapless_describe(data, dtype, extents, room) result(array)
    type(c_ptr), intent(in) :: data
    integer(c_int), intent(in) :: dtype
    integer, intent(in) :: extents(:)
    integer(c_int64_t), intent(out), target :: room(GAPLESS_MAX_RANK)
    type(gapless_array) :: array

    room(:size(extents)) = extents(size(extents):1:-1)
    array = gapless_array(data, dtype, size(extents), c_loc(room))
  end function

  ! The message of this thread's last failure.
  function gapless_message() result(message)
    character(:), allocatable :: message
    character(kind=c_char), pointer :: letters(:)
    interface
      type(c_ptr) function gapless_last_error() bind(c)
        import
      end function
      integer(c_size_t) function strlen(text) bind(c)
        import
        type(c_ptr), value :: text
      end function
    end interface

    call c_f_pointer(gapless_last_error(), letters, [strlen(gapless_last_error())])
    allocate (character(size(letters)) :: message)
    message = transfer(letters, message)
  end function

end module
