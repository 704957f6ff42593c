find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# In nanobind's split mode, one module serves every Python from 3.10 on. scikit-build-core asks for
# the stable ABI wherever the interpreter has one.
if(SKBUILD_SABI_VERSION)
  set(split_mode BACKEND_MODULE nanobind_backend)
endif()

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${split_mode}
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
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_features(_core PRIVATE cxx_std_20)
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8)
gapless_warn(_core)

# The module, the HDF5 plug-in and C programs share the package's one library. The module would get
# its own copy of an inline variable, so state that it shares with the library must be extern.
target_link_libraries(_core PRIVATE gapless_shared)
target_link_options(gapless_shared PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-Bsymbolic-functions)

# Unlike a RUNPATH, an RPATH comes before LD_LIBRARY_PATH, which may lead to another gapless.
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
target_link_options(_core PRIVATE LINKER:--disable-new-dtags)

install(TARGETS _core LIBRARY DESTINATION gapless COMPONENT python)
gapless_install_shared(python gapless/lib gapless/include)
