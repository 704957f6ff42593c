find_package(GTest REQUIRED)

add_executable(gapless_tests
  batch_test.cpp
  bounded_test.cpp
  damage_test.cpp
  file_test.cpp
  layout_test.cpp
  ratio_test.cpp
  region_test.cpp
  round_trip_test.cpp
  thread_pool_test.cpp
  support/fields.cpp
  support/rig.cpp
  support/samples.cpp)
target_include_directories(gapless_tests PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(gapless_tests PRIVATE GAPLESS_WITH_CUDA=$<BOOL:${GAPLESS_WITH_CUDA}>)
target_link_libraries(gapless_tests PRIVATE gapless GTest::gmock GTest::gtest_main)
gapless_warn(gapless_tests)

if(GAPLESS_WITH_CUDA)
  target_sources(gapless_tests PRIVATE
    lifetime_test.cpp
    no_stall_test.cpp
    support/stall_watch.cpp
    support/stream_gate.cu)
  target_link_libraries(gapless_tests PRIVATE CUDA::cudart_static CUDA::cupti)
  gapless_compile_cuda(gapless_tests)
endif()

add_test(NAME gapless_tests COMMAND gapless_tests)
