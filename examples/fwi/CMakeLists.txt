add_executable(fwi
  check.cpp
  checkpoints.cpp
  compare.cpp
  cpu_backend.cpp
  files.cpp
  flags.cpp
  invert.cpp
  large.cpp
  lbfgs.cpp
  main.cpp
  snapshots.cpp
  solver.cpp
  survey.cpp
  timing.cpp)
target_compile_definitions(fwi PRIVATE FWI_WITH_CUDA=$<BOOL:${GAPLESS_WITH_CUDA}>)
target_link_libraries(fwi PRIVATE gapless::gapless)
set_target_properties(fwi PROPERTIES UNITY_BUILD ON)
gapless_warn(fwi)

if(GAPLESS_WITH_CUDA)
  target_sources(fwi PRIVATE cuda_backend.cu pinned_snapshots.cpp)
  target_link_libraries(fwi PRIVATE CUDA::cudart_static)
  gapless_compile_cuda(fwi)
endif()

add_test(NAME example_fwi COMMAND fwi check)
