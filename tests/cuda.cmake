# The tests that need nvcc.

# The host code here only launches kernels, and optimising it would double the build. This flag has
# no bearing on device code.
string(REPLACE "-O3" "" CMAKE_CUDA_FLAGS_RELEASE "${CMAKE_CUDA_FLAGS_RELEASE}")

add_library(cuda_test_main OBJECT cuda/main.cu)
target_link_libraries(cuda_test_main PUBLIC test_support spvox::cuda)

# Compiles all the sources as one CUDA file, since each file would pay for CUB and the kernels anew.
function(add_cuda_tests program)
  list(TRANSFORM ARGN REPLACE ".+" "#include \"\\0\"\n" OUTPUT_VARIABLE includes)
  list(JOIN includes "" includes)
  file(CONFIGURE OUTPUT ${program}.cu CONTENT "${includes}")
  add_executable(${program} ${CMAKE_CURRENT_BINARY_DIR}/${program}.cu)
  target_link_libraries(${program} PRIVATE cuda_test_main)
endfunction()

add_cuda_tests(cuda_tests
  ${portable_tests} cuda/devices_test.cu cuda/graph_test.cu cuda/streams_test.cu cuda/tiles_test.cu)
add_suites(cuda cuda_tests ${portable_suites} cuda several_gpus)

# The kernels without cp.async and the larger mma. A later GPU runs this program as well.
if(SPVOX_TEST_MORE)
  add_cuda_tests(sm75_tests
    backward/gradient_cases_test.cpp cuda/tiles_test.cu nn/window_properties_test.cpp)
  set_target_properties(sm75_tests PROPERTIES CUDA_ARCHITECTURES 75)
endif()

if(SPVOX_BUILD_EXAMPLES)
  add_test(NAME example.quickstart_cuda COMMAND quickstart_cuda)
  set_tests_properties(example.quickstart_cuda PROPERTIES
    PASS_REGULAR_EXPRESSION "^3 voxels in, 12 out" SKIP_REGULAR_EXPRESSION "looking for GPUs")
  add_test(NAME example.point_batch COMMAND point_batch)
  set_tests_properties(example.point_batch PROPERTIES
    PASS_REGULAR_EXPRESSION "^1500 points in" SKIP_REGULAR_EXPRESSION "looking for GPUs")
endif()

# These programs are only compiled, and no further than it takes to check them.
set(check_program ${CMAKE_CUDA_COMPILER} -std=c++20 -ptx -I${PROJECT_SOURCE_DIR}/include)
if(CMAKE_CUDA_HOST_COMPILER)
  list(APPEND check_program -ccbin ${CMAKE_CUDA_HOST_COMPILER})
endif()
set(programs ${CMAKE_CURRENT_SOURCE_DIR}/programs)

function(add_mixed_devices_test source case)
  string(TOLOWER ${case} name)
  add_test(NAME mixed_devices.${name}
    COMMAND ${CMAKE_COMMAND} "-DCOMMAND=${check_program};-D${case};${programs}/${source};-o;${name}.ptx"
      -P ${programs}/first_error.cmake)
endfunction()

add_test(NAME opening_program COMMAND ${check_program} ${programs}/opening.cu)
add_test(NAME docs.cuda COMMAND ${check_program} -I${snippets} ${CMAKE_CURRENT_SOURCE_DIR}/docs/on_gpu.cu)
add_mixed_devices_test(opening.cu LAST_LINE)
if(NOT SPVOX_TEST_MORE)
  return()
endif()
file(STRINGS ${programs}/mixed_devices.cu cases REGEX "if defined")
list(TRANSFORM cases REPLACE ".*\\((.+)\\)" "\\1")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${programs}/mixed_devices.cu)
foreach(case IN LISTS cases)
  add_mixed_devices_test(mixed_devices.cu ${case})
endforeach()
