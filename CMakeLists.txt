cmake_minimum_required(VERSION 3.24)
project(gapless VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "GPU compression that never stalls the CUDA stream")

set(GAPLESS_CUDA AUTO CACHE STRING "Build the GPU back end: ON, OFF, or AUTO if nvcc is found")
set_property(CACHE GAPLESS_CUDA PROPERTY STRINGS AUTO ON OFF)
option(GAPLESS_BUILD_TESTS "Build the C++ tests and examples (needs GoogleTest)" OFF)
option(GAPLESS_BUILD_PYTHON "Build the Python module (needs nanobind)" OFF)
option(GAPLESS_INSTALL "Install the library and its CMake package" ${PROJECT_IS_TOP_LEVEL})
option(GAPLESS_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/cuda.cmake)
include(cmake/warnings.cmake)
find_package(Threads REQUIRED)

add_library(gapless STATIC
  src/api/backend.cpp
  src/api/compressed_array.cpp
  src/api/context.cpp
  src/api/cpu_backend.cpp
  src/api/frame_state.cpp
  src/api/host_frame.cpp
  src/api/job_checks.cpp
  src/codec/lossless/cpu.cpp
  src/core/array.cpp
  src/core/driver.cpp
  src/core/error.cpp
  src/core/selection.cpp
  src/core/system.cpp
  src/core/thread_pool.cpp
  src/file/reader.cpp
  src/file/writer.cpp
  src/frame/fault_log.cpp
  src/frame/header.cpp
  src/frame/verify_cpu.cpp
  src/memory/buffer.cpp)
add_library(gapless::gapless ALIAS gapless)

target_compile_features(gapless PUBLIC cxx_std_20)
target_include_directories(gapless
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE src)
target_compile_definitions(gapless PRIVATE GAPLESS_WITH_CUDA=$<BOOL:${GAPLESS_WITH_CUDA}>)
target_link_libraries(gapless PRIVATE Threads::Threads)
set_target_properties(gapless PROPERTIES POSITION_INDEPENDENT_CODE ON)
gapless_warn(gapless)

if(GAPLESS_WITH_CUDA)
  target_sources(gapless PRIVATE
    src/api/gpu_backend.cpp
    src/codec/lossless/gpu_decode.cu
    src/codec/lossless/gpu_encode.cu
    src/core/cuda.cpp
    src/frame/verify_gpu.cu
    src/memory/cuda_timeline.cpp
    src/memory/device_pool.cpp
    src/memory/pinned_blocks.cpp)
  target_link_libraries(gapless PRIVATE CUDA::cudart_static)
  gapless_compile_cuda(gapless)
endif()

if(GAPLESS_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(GAPLESS_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests/cpp)
endif()
if(GAPLESS_INSTALL)
  include(cmake/install.cmake)
endif()
