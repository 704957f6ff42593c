# libgapless.so: the static library and the CUDA runtime in one, so that a C or Fortran program needs
# no other flag. It exports the public names alone.

file(GENERATE OUTPUT nothing.cpp CONTENT "")
add_library(gapless_shared SHARED ${PROJECT_BINARY_DIR}/nothing.cpp)
target_link_libraries(gapless_shared PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,gapless>)
target_link_options(gapless_shared PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
set_target_properties(gapless_shared PROPERTIES
  OUTPUT_NAME gapless LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)

# The SOVERSION changes only if a released program would stop working. A wheel cannot hold the
# symbolic links that it needs, so the Python package's copy goes without.
if(NOT GAPLESS_BUILD_PYTHON)
  set_target_properties(gapless_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
endif()

# Its threads never end, so it stays loaded when HDF5 unloads its plug-ins.
target_link_options(gapless_shared PRIVATE LINKER:-z,nodelete)

# HDF5 loads every library in a folder of plug-ins, so this one has a folder to itself.
add_library(gapless_hdf5_plugin MODULE ${PROJECT_SOURCE_DIR}/src/c/hdf5_plugin.cpp)
target_include_directories(gapless_hdf5_plugin PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(gapless_hdf5_plugin PRIVATE gapless_shared)
set_target_properties(gapless_hdf5_plugin PROPERTIES
  OUTPUT_NAME h5gapless LIBRARY_OUTPUT_DIRECTORY hdf5/plugin
  INSTALL_RPATH $ORIGIN/../.. BUILD_WITH_INSTALL_RPATH ON)
gapless_warn(gapless_hdf5_plugin)

# Installs both, the headers, and a pkg-config file that finds them from wherever it is.
function(gapless_install_shared component libraries headers)
  cmake_path(ABSOLUTE_PATH libraries BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE from)
  cmake_path(ABSOLUTE_PATH headers BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE to)
  file(RELATIVE_PATH headers_from_libraries ${from} ${to})
  configure_file(${PROJECT_SOURCE_DIR}/cmake/gapless.pc.in ${component}/gapless.pc @ONLY)
  install(TARGETS gapless_shared LIBRARY DESTINATION ${libraries} COMPONENT ${component})
  install(TARGETS gapless_hdf5_plugin LIBRARY DESTINATION ${libraries}/hdf5/plugin
          COMPONENT ${component})
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/gapless DESTINATION ${headers} COMPONENT ${component})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${component}/gapless.pc
          DESTINATION ${libraries}/pkgconfig COMPONENT ${component})
endfunction()
