# Decides whether the GPU back end is built (GAPLESS_WITH_CUDA), and for which architectures.

execute_process(COMMAND nvidia-smi --list-gpus OUTPUT_VARIABLE listed_gpus ERROR_QUIET)
string(REGEX MATCH "GPU [0-9]+: [^(]*[^( ]" first_gpu "${listed_gpus}")

set(GAPLESS_WITH_CUDA OFF)
if(NOT GAPLESS_CUDA STREQUAL "AUTO")
  if(GAPLESS_CUDA)
    set(GAPLESS_WITH_CUDA ON)
  endif()
elseif(first_gpu OR NOT GAPLESS_NATIVE)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(GAPLESS_WITH_CUDA ON)
  elseif(first_gpu)
    unset(CMAKE_CUDA_COMPILER CACHE) # so that the next attempt looks again
    set(severity WARNING)
    if(GAPLESS_BUILD_PYTHON) # pip shows the output only of a build that fails
      set(severity FATAL_ERROR)
    endif()
    message(${severity}
      "This machine has a GPU (${first_gpu}), but no working nvcc was found, so gapless could use "
      "only the CPU. Put the CUDA toolkit's bin folder on the PATH. If you want a build for the "
      "CPU alone, set GAPLESS_CUDA=OFF.")
  endif()
endif()

if(NOT GAPLESS_WITH_CUDA)
  message(STATUS "gapless: building for the CPU alone")
  return()
endif()

# A parent project's or a user's choice stands. Ours runs on every card from Turing on: machine
# code up to Hopper, and PTX for what came later.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  if(GAPLESS_NATIVE AND first_gpu)
    set(CMAKE_CUDA_ARCHITECTURES native)
  endif()
endif()
enable_language(CUDA)
if(CMAKE_VERSION VERSION_LESS 3.25.2) # which does not know that nvcc speaks C++20
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
# Otherwise another toolkit's runtime in a system folder would be found before the compiler's own.
list(PREPEND CMAKE_LIBRARY_PATH ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
find_package(CUDAToolkit 12.0 REQUIRED)
message(STATUS "gapless: building for the CPU and CUDA architectures ${CMAKE_CUDA_ARCHITECTURES}")

function(gapless_compile_cuda target)
  set_target_properties(${target} PROPERTIES
    CUDA_STANDARD 20
    CUDA_STANDARD_REQUIRED ON
    CUDA_RUNTIME_LIBRARY Static
    CUDA_SEPARABLE_COMPILATION OFF)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
endfunction()
