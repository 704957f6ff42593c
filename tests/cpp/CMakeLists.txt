find_package(GTest REQUIRED)

add_executable(gapless_tests
  batch_test.cpp
  bounded_test.cpp
  c_interface_test.cpp
  damage_test.cpp
  file_test.cpp
  gdrcopy_test.cpp
  layout_test.cpp
  manual.c
  manual_test.cpp
  out_of_memory_test.cpp
  peer_test.cpp
  pinned_pool_test.cpp
  ratio_test.cpp
  region_test.cpp
  round_trip_test.cpp
  routes_test.cpp
  soak_test.cpp
  staging_test.cpp
  standard_test.cpp
  store_test.cpp
  thread_pool_test.cpp
  wavelet_test.cpp
  support/fields.cpp
  support/rig.cpp
  support/samples.cpp)
target_include_directories(gapless_tests PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(gapless_tests PRIVATE GAPLESS_WITH_CUDA=$<BOOL:${GAPLESS_WITH_CUDA}>)
target_link_libraries(gapless_tests PRIVATE gapless GTest::gmock GTest::gtest_main)
gapless_warn(gapless_tests)

# GoogleTest's headers take longer to compile than most suites, and its macros to optimise than to run.
set_target_properties(gapless_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 9)
target_compile_options(gapless_tests PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Og>)
set_source_files_properties(support/fields.cpp support/samples.cpp PROPERTIES COMPILE_OPTIONS -O2)

add_library(gdr_stand_in MODULE support/gdr_stand_in.cpp)
target_compile_features(gdr_stand_in PRIVATE cxx_std_20)
add_dependencies(gapless_tests gdr_stand_in)

if(GAPLESS_WITH_CUDA)
  target_sources(gapless_tests PRIVATE
    copy_test.cpp
    immediate_test.cu
    lifetime_test.cpp
    no_stall_test.cpp
    support/stall_watch.cpp
    support/stream_gate.cu)
  target_link_libraries(gapless_tests PRIVATE CUDA::cudart_static CUDA::cupti)
  gapless_compile_cuda(gapless_tests)

  # The standalone header needs no more than C++17.
  file(GENERATE OUTPUT standalone.cpp CONTENT "#include <gapless/memcpy_async.hpp>")
  add_library(standalone_header OBJECT ${CMAKE_CURRENT_BINARY_DIR}/standalone.cpp)
  target_include_directories(standalone_header PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(standalone_header PRIVATE CUDA::toolkit)
  set_target_properties(standalone_header PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF)
  gapless_warn(standalone_header)
endif()

add_test(NAME gapless_tests COMMAND gapless_tests)
