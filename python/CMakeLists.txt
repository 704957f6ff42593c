find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS
  bindings/codecs.cpp
  bindings/copies.cpp
  bindings/descriptors.cpp
  bindings/files.cpp
  bindings/frames.cpp
  bindings/hdf5.cpp
  bindings/library_allocator.cpp
  bindings/memory.cpp
  bindings/module.cpp
  bindings/peers.cpp
  bindings/store.cpp
  bindings/tracing.cpp
  bindings/views.cpp
  bindings/xla.cpp
  bindings/xla_call.cpp)
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(_core PRIVATE GAPLESS_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE gapless)
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8)
gapless_warn(_core)

# Our static CUDA runtime must not meet the one that PyTorch or CuPy has loaded.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)

install(TARGETS _core LIBRARY DESTINATION gapless COMPONENT python)
gapless_install_shared(python gapless/lib gapless/include)
