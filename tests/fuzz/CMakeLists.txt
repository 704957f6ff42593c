set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
target_compile_options(gapless PUBLIC ${sanitizers} -fsanitize=fuzzer-no-link)
target_link_options(gapless PUBLIC ${sanitizers})

# Each folder compiles as one file, so that its headers are read once.
get_target_property(sources gapless SOURCES)
foreach(source ${sources})
  cmake_path(GET source PARENT_PATH folder)
  string(MAKE_C_IDENTIFIER ${folder} group)
  set_source_files_properties(${PROJECT_SOURCE_DIR}/${source} TARGET_DIRECTORY gapless
    PROPERTIES UNITY_GROUP ${group})
endforeach()
set_target_properties(gapless PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

foreach(target file frame peer store)
  add_executable(fuzz_${target} ${target}.cpp)
  target_include_directories(fuzz_${target} PRIVATE ../cpp ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(fuzz_${target} PRIVATE gapless)
  target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
endforeach()
