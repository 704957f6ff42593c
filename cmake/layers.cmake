# Fails the build if a file includes from a layer that it may not use (docs/architecture.md, "Layers").
# Included, this defines gapless_enforce_layers. Run with -DROOT=FOLDER -P, it checks that tree.

if(NOT CMAKE_SCRIPT_MODE_FILE)
  function(gapless_enforce_layers target)
    add_custom_target(${target}_layers VERBATIM
      COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
    add_dependencies(${target} ${target}_layers)
  endfunction()
  return()
endif()

cmake_minimum_required(VERSION 3.24)

# Each may include from itself and from those before it. "codec" is the files of src/codec itself.
set(layers gapless simt core memory frame codec measure copy linear api io store peer hdf5 c bindings)

function(check_include file include)
  cmake_path(GET file PARENT_PATH from)
  cmake_path(GET include PARENT_PATH to)
  string(REGEX REPLACE "^(include|python|src)/" "" from ${from})
  string(REGEX REPLACE "/.*" "" from_layer ${from})
  string(REGEX REPLACE "/.*" "" to_layer "${to}")
  list(FIND layers ${from_layer} from_place)
  list(FIND layers "${to_layer}" to_place)

  if(to STREQUAL "" OR to STREQUAL from OR (to STREQUAL "codec/common" AND from MATCHES "^codec/"))
    return()
  elseif(from_place EQUAL -1 OR to_place EQUAL -1)
    message(SEND_ERROR "${file} includes ${include}, but cmake/layers.cmake does not list both folders")
  elseif(to MATCHES "^codec/")
    message(SEND_ERROR "${file} includes ${include}, which only codecs may use; ask the registry")
  elseif(to_place GREATER from_place)
    message(SEND_ERROR "${file} includes ${include}, which is in a later layer")
  endif()
endfunction()

file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/include/* ${ROOT}/python/bindings/* ${ROOT}/src/*)
foreach(file IN LISTS files)
  file(STRINGS ${ROOT}/${file} lines REGEX "^#include \"")
  foreach(line IN LISTS lines)
    string(REGEX REPLACE "^#include \"([^\"]*)\".*" "\\1" include "${line}")
    check_include(${file} ${include})
  endforeach()
endforeach()
