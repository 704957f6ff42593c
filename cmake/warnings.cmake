function(gapless_warn target)
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wconversion -Wno-sign-conversion>)
  set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ${GAPLESS_WERROR})
endfunction()
