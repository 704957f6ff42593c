cmake_minimum_required(VERSION 3.24)
project(gapless VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "GPU compression that never stalls the CUDA stream")

set(GAPLESS_CUDA AUTO CACHE STRING "Build the GPU back end: ON, OFF, or AUTO if nvcc is found")
set_property(CACHE GAPLESS_CUDA PROPERTY STRINGS AUTO ON OFF)
option(GAPLESS_BUILD_TESTS "Build the C++ tests, examples and benchmarks (needs GoogleTest)" OFF)
option(GAPLESS_BUILD_FUZZERS "Build the fuzzers, and sanitize the library (needs clang)" OFF)
option(GAPLESS_BUILD_PYTHON "Build the Python module (needs nanobind)" OFF)
option(GAPLESS_INSTALL "Install the library and its CMake package" ${PROJECT_IS_TOP_LEVEL})
option(GAPLESS_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/cuda.cmake)
include(cmake/layers.cmake)
include(cmake/warnings.cmake)
find_package(Threads REQUIRED)

# A codec's folder needs no line here. Its .cu files and those named gpu* are for a build with CUDA.
file(GLOB_RECURSE codec_sources CONFIGURE_DEPENDS src/codec/*.cpp src/codec/*.cu)
if(NOT GAPLESS_WITH_CUDA)
  list(FILTER codec_sources EXCLUDE REGEX "(/gpu[^/]*|\\.cu)$")
endif()

add_library(gapless STATIC
  ${codec_sources}
  src/api/array_checks.cpp
  src/api/backend.cpp
  src/api/batches.cpp
  src/api/bound_search.cpp
  src/api/calls.cpp
  src/api/compressed_array.cpp
  src/api/context.cpp
  src/api/cpu_backend.cpp
  src/api/frame_state.cpp
  src/api/gather.cpp
  src/api/indices.cpp
  src/api/host_frame.cpp
  src/api/linear.cpp
  src/api/measurement.cpp
  src/api/overlap.cpp
  src/c/arguments.cpp
  src/c/calls.cpp
  src/c/hdf5.cpp
  src/c/store.cpp
  src/copy/copy.cpp
  src/copy/gdrcopy.cpp
  src/copy/immediate.cpp
  src/copy/mailbox.cpp
  src/copy/routes.cpp
  src/copy/span_checks.cpp
  src/copy/staging.cpp
  src/copy/strided_cpu.cpp
  src/copy/transfer.cpp
  src/core/array.cpp
  src/core/capabilities.cpp
  src/core/driver.cpp
  src/core/error.cpp
  src/core/library_paths.cpp
  src/core/product.cpp
  src/core/recording.cpp
  src/core/selection.cpp
  src/core/strides.cpp
  src/core/system.cpp
  src/core/thread_pool.cpp
  src/core/tracing.cpp
  src/hdf5/chunks.cpp
  src/hdf5/dataset.cpp
  src/hdf5/filter.cpp
  src/hdf5/parameters.cpp
  src/io/load.cpp
  src/io/reader.cpp
  src/io/slabs.cpp
  src/io/writer.cpp
  src/frame/expansion_limit.cpp
  src/frame/fault_log.cpp
  src/frame/verify_cpu.cpp
  src/linear/dense_cpu.cpp
  src/measure/cpu.cpp
  src/memory/buffer.cpp
  src/memory/device_pool.cpp
  src/memory/pinned_arena.cpp
  src/memory/pinned_pool.cpp
  src/memory/stream_event.cpp
  src/memory/stream_tracker.cpp
  src/peer/inbox.cpp
  src/peer/ipc.cpp
  src/peer/outbox.cpp
  src/peer/packing.cpp
  src/peer/routes.cpp
  src/peer/segment.cpp
  src/store/archive.cpp
  src/store/mover.cpp
  src/store/placement.cpp
  src/store/placement_worker.cpp
  src/store/schedule.cpp
  src/store/slab_codec.cpp
  src/store/store.cpp
  src/store/store_state.cpp
  src/store/spill_folder.cpp
  src/store/tiers.cpp)
add_library(gapless::gapless ALIAS gapless)

target_compile_features(gapless PUBLIC cxx_std_20)
target_include_directories(gapless
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE src)
target_compile_definitions(gapless PRIVATE GAPLESS_WITH_CUDA=$<BOOL:${GAPLESS_WITH_CUDA}>)
set_source_files_properties(src/hdf5/filter.cpp PROPERTIES
  COMPILE_DEFINITIONS GAPLESS_VERSION="${PROJECT_VERSION}")
target_link_libraries(gapless PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(gapless PROPERTIES POSITION_INDEPENDENT_CODE ON)
gapless_warn(gapless)
gapless_enforce_layers(gapless)

# A bound holds only if each float operation rounds as written. These follow a parent's flags.
target_compile_options(gapless PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math -ffp-contract=off>
  $<$<COMPILE_LANGUAGE:CUDA>:--ftz=false --fmad=false --prec-div=true --prec-sqrt=true
                             -Xcompiler=-fno-fast-math>)

if(GAPLESS_WITH_CUDA)
  target_sources(gapless PRIVATE
    src/api/bounce_buffers.cpp
    src/api/gpu_backend.cpp
    src/copy/gather.cu
    src/copy/gpu_copier.cpp
    src/copy/strided_gpu.cu
    src/core/cuda.cpp
    src/frame/verify_gpu.cu
    src/linear/dense_gpu.cpp
    src/measure/gpu.cu
    src/memory/cuda_tracker.cpp
    src/memory/memory_source.cpp
    src/memory/pinned_blocks.cpp)
  target_link_libraries(gapless PRIVATE CUDA::cudart_static)
  gapless_compile_cuda(gapless)
endif()

if(GAPLESS_INSTALL OR GAPLESS_BUILD_PYTHON)
  include(cmake/shared.cmake)
endif()
if(GAPLESS_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(GAPLESS_BUILD_TESTS)
  enable_testing()
  enable_language(C)
  foreach(example checkpoint field)
    add_executable(${example} examples/${example}.c)
    target_link_libraries(${example} PRIVATE gapless::gapless m)
    target_compile_options(${example} PRIVATE -std=c99 -Wall -Wextra -Wpedantic)
    add_test(NAME example_${example} COMMAND ${example})
  endforeach()
  add_subdirectory(bench)
  add_subdirectory(examples)
  add_subdirectory(tests/cpp)
endif()
if(GAPLESS_BUILD_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()
if(GAPLESS_INSTALL)
  include(cmake/install.cmake)
endif()
