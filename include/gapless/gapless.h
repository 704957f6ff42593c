/* The C interface of gapless. C99; no CUDA header is needed.
 *
 * A function that can fail returns 0 or a gapless_error, and gapless_last_error says more. No
 * exception leaves it. A wrong argument is GAPLESS_INVALID_ARGUMENT, a call that allocates may
 * return GAPLESS_OUT_OF_MEMORY, and one that uses a GPU may return GAPLESS_NO_GPU or GAPLESS_CUDA.
 * The calls are those of gapless/context.hpp, copy.hpp and store.hpp, which say when things happen.
 */
#ifndef GAPLESS_H
#define GAPLESS_H

#include <stdint.h>

#include "version.h"

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using, performance-enum-size) */

/* The cause of a failure, as in gapless::errc. Every number in this file is fixed for good. */
enum gapless_error {
  GAPLESS_OK = 0,
  GAPLESS_INVALID_ARGUMENT = 1,
  GAPLESS_BUFFER_TOO_SMALL = 2,
  GAPLESS_NOT_GAPLESS_DATA = 3,
  GAPLESS_UNSUPPORTED_FORMAT = 4,
  GAPLESS_TRUNCATED = 5,
  GAPLESS_CORRUPT = 6,
  GAPLESS_CHECKSUM_MISMATCH = 7,
  GAPLESS_DESCRIPTOR_MISMATCH = 8,
  GAPLESS_NO_GPU = 9,
  GAPLESS_CUDA = 10,
  GAPLESS_OUT_OF_MEMORY = 11,
  GAPLESS_IO = 12,
  GAPLESS_OVER_BUDGET = 13,
  GAPLESS_FALLBACK = 14,
  GAPLESS_MISSING_KEY = 15,
  GAPLESS_MISSING_LIBRARY = 16,
  GAPLESS_REFERENCE_MISMATCH = 17,
  GAPLESS_INTERNAL = 255 /* Any other failure. */
};

/* The type of an array's values. The other numbers of gapless::dtype work too. */
enum gapless_dtype {
  GAPLESS_INT8 = 2,
  GAPLESS_UINT8 = 3,
  GAPLESS_INT16 = 4,
  GAPLESS_UINT16 = 5,
  GAPLESS_INT32 = 6,
  GAPLESS_UINT32 = 7,
  GAPLESS_INT64 = 8,
  GAPLESS_UINT64 = 9,
  GAPLESS_FLOAT16 = 10,
  GAPLESS_BFLOAT16 = 11,
  GAPLESS_FLOAT32 = 12,
  GAPLESS_FLOAT64 = 13,
  GAPLESS_COMPLEX64 = 15,
  GAPLESS_COMPLEX128 = 16
};

/* A compression method, as in gapless::codec. */
enum gapless_codec {
  GAPLESS_RAW = -1,          /* For a store: uncompressed. */
  GAPLESS_DEFAULT_CODEC = 0, /* Lossless, or cosine if there is a bound. */
  GAPLESS_LOSSLESS = 1,
  GAPLESS_LORENZO = 2,
  GAPLESS_COSINE = 3,
  GAPLESS_WAVELET = 4,
  GAPLESS_ZSTD = 5,
  GAPLESS_LZ4 = 6,
  GAPLESS_MATRIX = 7,
  GAPLESS_MATRIX_SMALL = 8,
  GAPLESS_DIFFERENCE = 9
};

/* The bits of the `flags` of gapless_options. Set at most one kind of bound. */
enum gapless_option_flag {
  GAPLESS_ABS_ERROR = 1,
  GAPLESS_REL_ERROR = 2,
  GAPLESS_HAS_FILL = 4,
  GAPLESS_POINTWISE_ERROR = 8
};

/* The order in which a store's arrays will be read, relative to that in which they were put. */
enum gapless_plan { GAPLESS_NO_PLAN = 0, GAPLESS_FORWARD = 1, GAPLESS_REVERSE = 2 };

/* The bits of the `flags` of gapless_call and gapless_store_options. */
enum gapless_flag {
  /* For callers with no stream: a call waits for the whole device first, and is done when it
     returns. */
  GAPLESS_BLOCKING = 1,
  /* For a store on a GPU: a host address is an error rather than a slow copy. */
  GAPLESS_REFUSE_HOST_POINTERS = 2,
  /* For gapless_decompress: Zstd or LZ4 bytes are sound, so a GPU may decode them. */
  GAPLESS_TRUSTED = 4,
  /* For gapless_store_open: the file's arrays may be of any size. */
  GAPLESS_NO_ARRAY_LIMIT = 8
};

/* The device number of the CPU, and the most axes and fill values that an array may have. */
#define GAPLESS_CPU (-1)
#define GAPLESS_MAX_RANK 16
#define GAPLESS_MAX_FILL_VALUES 4

/* A codec and its settings. All zeros is lossless. */
typedef struct gapless_options {
  int32_t codec;  /* A gapless_codec. */
  uint32_t flags; /* What `bound` is, and whether `fill_value` counts. */
  double bound;
  double fill_value;
  uint64_t chunk_bytes; /* For Zstd and LZ4; 0 for the default. */
  uint64_t reserved[4]; /* Start them at zero. gapless_add_fill_value uses some. */
} gapless_options;

/* A view of an array in the caller's memory. `dtype` is a gapless_dtype. */
typedef struct gapless_array {
  void* data;
  int32_t dtype;
  int32_t rank;
  uint64_t const* shape;  /* Slowest axis first. */
  int64_t const* strides; /* In values, or null for dense C order. */
} gapless_array;

/* Where a call runs. */
typedef struct gapless_call {
  int32_t device; /* A CUDA ordinal, or GAPLESS_CPU. */
  uint32_t flags; /* Of gapless_flag. */
  void* stream;   /* A cudaStream_t, and null is the default one. */
} gapless_call;

/* What a frame's header says. */
typedef struct gapless_frame_info {
  uint64_t frame_bytes;
  int32_t dtype;
  int32_t rank;
  uint64_t shape[GAPLESS_MAX_RANK];
  gapless_options options;
} gapless_frame_info;

/* A store's key: `name`, or `number` if that is null. */
typedef struct gapless_key {
  int64_t number;
  char const* name;
} gapless_key;

/* A store's settings, as in gapless::store_options. The struct may grow at its end. Zero it, and
   set `size` to its sizeof. A program then works with earlier and later libraries, unless it sets a
   field that the library lacks. */
typedef struct gapless_store_options {
  uint64_t size;
  int32_t device; /* A CUDA ordinal, or GAPLESS_CPU. */
  uint32_t flags;
  uint64_t gpu_bytes;
  uint64_t host_bytes;
  uint64_t disk_bytes;     /* 0 for as much as there is. */
  char const* disk_folder; /* Null for no disk. */
  gapless_options codec;
  int64_t plan; /* A gapless_plan. */
} gapless_store_options;

/* What a store holds, as in gapless::store_stats. Zero it and set `size`, as for the options. */
typedef struct gapless_store_stats {
  uint64_t size;
  uint64_t arrays;
  uint64_t gpu_bytes;
  uint64_t host_bytes;
  uint64_t disk_bytes;
  double ratio;
  uint64_t hits;
  uint64_t misses;
  uint64_t stalls;
  double stall_seconds;
  uint64_t disk_errors;
} gapless_store_stats;

/* A handle on a store. */
typedef struct gapless_store gapless_store;

/* NOLINTEND(modernize-use-using, performance-enum-size) */

/* The message of this thread's last failure. It lasts until the next. */
char const* gapless_last_error(void);

/* The GAPLESS_VERSION that the library was built with, which may be newer than this header's. */
int gapless_version(void);

/* The number of GPUs that gapless can use. It is 0 without a driver. */
int gapless_gpu_count(void);

/* Limits the threads that work on the CPU, for the whole process. 0 restores the default. */
int gapless_set_threads(int32_t threads);

/* Gives the options one more fill value, up to GAPLESS_MAX_FILL_VALUES. Set their flags first. */
int gapless_add_fill_value(gapless_options* options, double value);

/* Lists the options' fill values, such as those from gapless_read_header. */
int gapless_fill_values(gapless_options const* options, double values[GAPLESS_MAX_FILL_VALUES],
                        int32_t* count);

/* Gives the size of the largest frame that such an array can have. `options` may be null, for
   lossless, here and below. The array's `data` is not read. */
int gapless_max_frame_bytes(gapless_array const* array, gapless_options const* options,
                            uint64_t* bytes);

/* Compresses an array. `frame` holds gapless_max_frame_bytes, on the call's device. `length` may be
   null. On a GPU it is in device or mapped host memory, unless the call is blocking. A smaller
   `capacity` is GAPLESS_BUFFER_TOO_SMALL. */
int gapless_compress(gapless_call const* call, gapless_array const* array,
                     gapless_options const* options, void* frame, uint64_t capacity,
                     uint64_t* length);

/* Decodes a frame. `out` and `options` describe the frame as it was compressed. `bytes` may run
   past its end. Damage is GAPLESS_TRUNCATED or GAPLESS_CORRUPT, and the description of another
   frame is GAPLESS_DESCRIPTOR_MISMATCH. What a GPU finds is returned by gapless_check, unless the
   call is blocking. */
int gapless_decompress(gapless_call const* call, void const* frame, uint64_t bytes,
                       gapless_options const* options, gapless_array const* out);

/* Checks the checksum, which gapless_decompress does not. The array's `data` is not read. The
   errors are those of gapless_decompress, and GAPLESS_CHECKSUM_MISMATCH. */
int gapless_verify(gapless_call const* call, void const* frame, uint64_t bytes,
                   gapless_options const* options, gapless_array const* array);

/* The three calls above for GAPLESS_DIFFERENCE, which stores how an array differs from `reference`.
   `out` may be the reference itself, which is left as it was if it is not the frame's. That
   is the error GAPLESS_REFERENCE_MISMATCH. */
int gapless_compress_against(gapless_call const* call, gapless_array const* array,
                             gapless_array const* reference, void* frame, uint64_t capacity,
                             uint64_t* length);
int gapless_decompress_against(gapless_call const* call, void const* frame, uint64_t bytes,
                               gapless_array const* reference, gapless_array const* out);
int gapless_verify_against(gapless_call const* call, void const* frame, uint64_t bytes,
                           gapless_array const* reference);

/* Gives the options an absolute bound that just reaches `ratio`, or just keeps `psnr`, with their
   codec and fill values. Pass 0 for the other target. It waits for the stream. */
int gapless_find_bound(gapless_call const* call, gapless_array const* array, double ratio,
                       double psnr, gapless_options* options);

/* out = x W^T + bias, where the frame holds W, and `bias` may be null. `weights` and `options`
   describe the frame as it was compressed, and the `data` of `weights` is not read. A GPU that
   cannot fuse needs cuBLAS, and returns GAPLESS_MISSING_LIBRARY without it. */
int gapless_linear(gapless_call const* call, gapless_array const* x, void const* frame,
                   uint64_t bytes, gapless_options const* options, gapless_array const* weights,
                   gapless_array const* bias, gapless_array const* out);

/* The same for a stack of matrices, of which `experts` picks one for each row of `x`. */
int gapless_linear_experts(gapless_call const* call, gapless_array const* x, void const* frame,
                           uint64_t bytes, gapless_options const* options,
                           gapless_array const* weights, gapless_array const* experts,
                           gapless_array const* out);

/* Decodes the parts of `array` that `indices` pick along its first axis. Its `data` is not read. */
int gapless_gather(gapless_call const* call, void const* frame, uint64_t bytes,
                   gapless_options const* options, gapless_array const* array,
                   gapless_array const* indices, gapless_array const* out);

/* What a frame in host memory holds. Its first 256 bytes suffice. Other bytes are
   GAPLESS_NOT_GAPLESS_DATA, and a newer format is GAPLESS_UNSUPPORTED_FORMAT. A damaged header is
   GAPLESS_TRUNCATED, GAPLESS_CORRUPT or GAPLESS_CHECKSUM_MISMATCH, and an array over the limit is
   GAPLESS_OVER_BUDGET. */
int gapless_read_header(void const* frame, uint64_t bytes, gapless_frame_info* info);

/* The same, with your own limit on the size of the array in place of the default one. */
int gapless_read_header_within(void const* frame, uint64_t bytes, uint64_t max_array_bytes,
                               gapless_frame_info* info);

/* Waits for the stream, and returns the first error that a GPU found in its work. */
int gapless_check(gapless_call const* call);

/* Copies between any kinds of memory. The copies of a batch run in any order. */
int gapless_copy(gapless_call const* call, void* to, void const* from, uint64_t bytes);
int gapless_copy_many(gapless_call const* call, void* const* to, void const* const* from,
                      uint64_t const* bytes, uint64_t count);

/* Makes an empty store, or opens one that was persisted. A folder that cannot be used is
   GAPLESS_IO. A budget that is too small to decode the persisted arrays is GAPLESS_OVER_BUDGET. */
int gapless_store_create(gapless_store_options const* options, gapless_store** made);
int gapless_store_open(char const* folder, gapless_store_options const* options,
                       gapless_store** made);

/* Waits for the store's work, frees it and removes its spill files. Null is allowed. */
void gapless_store_destroy(gapless_store* store);

/* Stores an array. `codec` may be null, for the store's. `stream` is a cudaStream_t, and null is
   the default one. If every tier is full, it returns GAPLESS_OVER_BUDGET. */
int gapless_store_put(gapless_store* store, gapless_key key, gapless_array const* array,
                      gapless_options const* codec, void* stream);

/* Decodes an array into `out`. A take then erases it. An unknown key is GAPLESS_MISSING_KEY. */
int gapless_store_read(gapless_store* store, gapless_key key, gapless_array const* out,
                       void* stream);
int gapless_store_take(gapless_store* store, gapless_key key, gapless_array const* out,
                       void* stream);

/* Sets `*found` to 1 if the store has the key, and otherwise to 0. */
int gapless_store_contains(gapless_store* store, gapless_key key, int* found);

/* Erases one array, or all of them. An unknown key is GAPLESS_MISSING_KEY. */
int gapless_store_erase(gapless_store* store, gapless_key key);
int gapless_store_clear(gapless_store* store);

/* Starts moving an array to a faster tier. An unknown key is GAPLESS_MISSING_KEY. */
int gapless_store_prefetch(gapless_store* store, gapless_key key);

/* Replaces the plan with a gapless_plan, or with the keys in the order in which they will be
   read. */
int gapless_store_plan(gapless_store* store, int plan);
int gapless_store_plan_keys(gapless_store* store, gapless_key const* reads, uint64_t count);

/* Fills in the statistics, and never waits for the device. */
int gapless_store_get_stats(gapless_store* store, gapless_store_stats* stats);

/* Waits for the store's work. Then returns GAPLESS_IO, once, if a write to disk has failed. */
int gapless_store_flush(gapless_store* store);

/* Writes all the arrays into a folder, whole or not at all. A failure to write is GAPLESS_IO. */
int gapless_store_persist(gapless_store* store, char const* folder);

/* The same, except that a folder which already holds a store is refused with GAPLESS_IO. */
int gapless_store_persist_new(gapless_store* store, char const* folder);

/* The HDF5 filter, whose id is from HDF5's range for private use. None of this needs HDF5's
   headers. Pass the id and the parameters to H5Pset_filter or nc_def_var_filter. With a bound and
   GAPLESS_DEFAULT_CODEC, the codec is GAPLESS_LORENZO. */
#define GAPLESS_HDF5_FILTER 51024
#define GAPLESS_HDF5_MAX_PARAMETERS 11
int gapless_hdf5_parameters(gapless_options const* options,
                            uint32_t parameters[GAPLESS_HDF5_MAX_PARAMETERS], uint64_t* count);

/* What to pass to H5Zregister, in a program that does not rely on HDF5_PLUGIN_PATH. */
void const* gapless_hdf5_filter_class(void);

#ifdef __cplusplus
}
#endif

#endif
