# Someone else's project. It takes gapless from an installation, or from GAPLESS_SOURCE.
cmake_minimum_required(VERSION 3.24)
project(consumer LANGUAGES CXX)

if(GAPLESS_SOURCE)
  add_subdirectory(${GAPLESS_SOURCE} gapless)
  get_target_property(architectures gapless CUDA_ARCHITECTURES)
  if(architectures AND NOT architectures STREQUAL CMAKE_CUDA_ARCHITECTURES)
    message(FATAL_ERROR "gapless builds for ${architectures}, not ${CMAKE_CUDA_ARCHITECTURES}")
  endif()
else()
  find_package(gapless REQUIRED)
endif()

add_executable(app ../../examples/round_trip.cpp)
target_link_libraries(app PRIVATE gapless::gapless)
