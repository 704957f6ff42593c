cmake_minimum_required(VERSION 3.24)

file(STRINGS include/gapless/version.h version_lines REGEX "^#define GAPLESS_VERSION_[A-Z]+ ")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts . gapless_version)
project(gapless VERSION ${gapless_version} LANGUAGES CXX
        DESCRIPTION "GPU compression that never stalls the CUDA stream")

set(GAPLESS_CUDA AUTO CACHE STRING "Build the GPU back end: ON, OFF, or AUTO if nvcc is found")
set_property(CACHE GAPLESS_CUDA PROPERTY STRINGS AUTO ON OFF)
option(GAPLESS_NATIVE "Build only for this machine's processor and GPUs, which is quicker" OFF)
option(GAPLESS_BUILD_TESTS "Build the C++ tests, examples and benchmarks" OFF)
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
include(cmake/sources.cmake)
include(cmake/warnings.cmake)
find_package(Threads REQUIRED)

add_library(gapless STATIC)
add_library(gapless::gapless ALIAS gapless)
gapless_add_sources(gapless)

target_compile_features(gapless PUBLIC cxx_std_20)
target_include_directories(gapless
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE src)
target_compile_definitions(gapless PRIVATE GAPLESS_WITH_CUDA=$<BOOL:${GAPLESS_WITH_CUDA}>)
target_link_libraries(gapless PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(gapless PROPERTIES POSITION_INDEPENDENT_CODE ON)
gapless_warn(gapless)
gapless_enforce_layers(gapless)

# A bound holds only if each float operation rounds as written. These follow a parent's flags.
target_compile_options(gapless PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math -ffp-contract=off>
  $<$<COMPILE_LANGUAGE:CUDA>:--ftz=false --fmad=false --prec-div=true --prec-sqrt=true
                             -Xcompiler=-fno-fast-math>)

if(GAPLESS_NATIVE)
  target_compile_options(gapless PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-march=native>)
endif()

if(GAPLESS_WITH_CUDA)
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
