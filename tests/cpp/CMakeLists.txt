# An installed GoogleTest is used if it has GoogleMock. Otherwise this fetches release 1.17.0.
include(FetchContent)
find_package(GTest QUIET)
if(NOT TARGET GTest::gmock)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(googletest
    GIT_REPOSITORY https://github.com/google/googletest.git
    GIT_TAG 52eb8108c5bdec04579160ae17225d66034bd723)
  FetchContent_MakeAvailable(googletest)
endif()

add_executable(gapless_tests
  batch_test.cpp
  bounded_test.cpp
  c_interface_test.cpp
  conformance_test.cpp
  cpu_huffman_test.cpp
  damage_test.cpp
  difference_test.cpp
  file_test.cpp
  gather_test.cpp
  gdrcopy_test.cpp
  host_copy_test.cpp
  layout_test.cpp
  linear_test.cpp
  lossless_lorenzo_test.cpp
  machines_test.cpp
  manual.c
  manual_test.cpp
  matrix_test.cpp
  memory_resource_test.cpp
  out_of_memory_test.cpp
  peer_test.cpp
  pinned_pool_test.cpp
  ratio_test.cpp
  region_test.cpp
  round_trip_test.cpp
  routes_test.cpp
  soak_test.cpp
  staging_test.cpp
  zstd_lz4_test.cpp
  store_test.cpp
  thread_pool_test.cpp
  stream_tracker_test.cpp
  wavelet_test.cpp
  support/failing_new.cpp
  support/fake_tracker.cpp
  support/fields.cpp
  support/rig.cpp
  support/samples.cpp
  support/weights.cpp)
target_include_directories(gapless_tests PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(gapless_tests PRIVATE GAPLESS_WITH_CUDA=$<BOOL:${GAPLESS_WITH_CUDA}>)
target_link_libraries(gapless_tests PRIVATE gapless GTest::gmock GTest::gtest_main)
gapless_warn(gapless_tests)

# GoogleTest's headers take longer to compile than most suites, and its macros to optimise than to run.
set_target_properties(gapless_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 9)
target_compile_options(gapless_tests PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Og>)
set_source_files_properties(support/failing_new.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(support/fields.cpp support/samples.cpp support/weights.cpp PROPERTIES COMPILE_OPTIONS -O2)

foreach(stand_in gdr_stand_in nvcomp_stand_in)
  add_library(${stand_in} MODULE support/${stand_in}.cpp)
  target_compile_features(${stand_in} PRIVATE cxx_std_20)
  add_dependencies(gapless_tests ${stand_in})
endforeach()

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

  # The standalone header needs no more than C++17, and of CUDA only what this program defines.
  add_executable(standalone_header_tests fake_runtime/memcpy_async_test.cpp)
  target_include_directories(standalone_header_tests PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(standalone_header_tests PRIVATE CUDA::toolkit GTest::gmock GTest::gtest_main)
  set_target_properties(standalone_header_tests PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF)
  gapless_warn(standalone_header_tests)
  add_test(NAME standalone_header_tests COMMAND standalone_header_tests)
endif()

add_test(NAME gapless_tests COMMAND gapless_tests)
