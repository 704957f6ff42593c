# Finds the library's sources, and groups them so that they compile quickly.

# A new file under src needs no line here. Those that need CUDA are the .cu files, those with "gpu" or
# "cuda" in their names, and the three that are named below.
function(gapless_add_sources target)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.cpp src/*.cu)
  list(REMOVE_ITEM sources src/c/hdf5_plugin.cpp)
  if(NOT GAPLESS_WITH_CUDA)
    list(FILTER sources EXCLUDE REGEX "\\.cu$|gpu|cuda|bounce_buffers|memory_source|pinned_blocks")
  endif()
  target_sources(${target} PRIVATE ${sources})

  # Most files take less time to compile than their headers, so each folder is compiled as one file.
  # Its files' private names must therefore differ. The codecs' tile loops stay apart, since they
  # take long enough to want a core each.
  list(FILTER sources EXCLUDE REGEX "\\.cu$|^src/codec/(bounded|lossless|wavelet)/cpu")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()
