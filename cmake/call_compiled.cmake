# For a library on top of spvox::compiled. The kernels are there, optimised, and it only calls them.
function(call_compiled target)
  if(NOT TARGET spvox_compiled)
    message(FATAL_ERROR "spvox: ${target} needs -DSPVOX_BUILD_COMPILED=ON")
  endif()
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(${target} PRIVATE spvox::compiled)
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-Og>)
endfunction()
