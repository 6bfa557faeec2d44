# The tests on a GPU. Only the .cu files among them need nvcc.

# The host code here only launches kernels, and optimising it would double the build. This flag has
# no bearing on device code.
string(REPLACE "-O3" "" CMAKE_CUDA_FLAGS_RELEASE "${CMAKE_CUDA_FLAGS_RELEASE}")

# CMake joins no CUDA files into one, and each would parse CUB anew.
set(plain ${gpu_tests})
set(kernels ${gpu_tests})
list(FILTER plain INCLUDE REGEX "\\.cpp$")
list(FILTER kernels INCLUDE REGEX "\\.cu$")
list(TRANSFORM kernels REPLACE ".+" "#include \"\\0\"\n")
list(JOIN kernels "" kernels)
file(CONFIGURE OUTPUT kernel_tests.cu CONTENT "${kernels}")

add_test_program(cuda_tests ${plain} ${CMAKE_CURRENT_BINARY_DIR}/kernel_tests.cu cuda/main.cpp)
set_source_files_properties(cuda/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(cuda_tests PRIVATE TEST_ON_CUDA "SPVOX_ARCHITECTURES=\"$<JOIN:${CMAKE_CUDA_ARCHITECTURES}, >\"")
target_link_libraries(cuda_tests PRIVATE test_support spvox::cuda $<TARGET_NAME_IF_EXISTS:spvox_c>)
# A whole scan takes a simulator too long.
add_suites(cuda cuda_tests SOURCES ${gpu_tests} EXCEPT spconv_full_scan)

if(SPVOX_BUILD_EXAMPLES)
  add_test(NAME example.quickstart_cuda COMMAND quickstart_cuda)
  set_tests_properties(example.quickstart_cuda PROPERTIES
    PASS_REGULAR_EXPRESSION "^3 voxels in, 12 out" SKIP_REGULAR_EXPRESSION "looking for GPUs")
  add_test(NAME example.point_batch COMMAND point_batch)
  set_tests_properties(example.point_batch PROPERTIES
    PASS_REGULAR_EXPRESSION "^1500 points in" SKIP_REGULAR_EXPRESSION "looking for GPUs")
  add_program_test(own_buffers_cuda own_buffers -DDEVICE=cuda:0)
  set_tests_properties(example.own_buffers_cuda PROPERTIES SKIP_REGULAR_EXPRESSION "looking for GPUs")

  function(add_run_on_gpu program pattern)
    add_test(NAME example.${program}_cuda COMMAND ${program} ${ARGN} --device cuda:0)
    set_tests_properties(example.${program}_cuda PROPERTIES
      PASS_REGULAR_EXPRESSION ${pattern} SKIP_REGULAR_EXPRESSION "looking for GPUs")
  endfunction()
  set(samples ${CMAKE_CURRENT_SOURCE_DIR}/data/samples)
  add_run_on_gpu(infer "output bev: 1,32,3,4" ${samples}/every_node.onnx --input ${samples}/kitti.bin
    --voxel-size 1,1,1 --range -1,-3,0,5,4,8 --dtype f16)
  add_run_on_gpu(backbone "int8: calibrated.*forward: " ${samples}/kitti.bin --dtype int8)
  add_run_on_gpu(detect "\ncar .*\ntraffic_cone " ${samples}/kitti.bin --dtype f16)
endif()

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # In a folder of its own, where no other program takes it for the driver.
  add_library(fake_driver SHARED programs/fake_driver.cpp)
  set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY fake_driver)
  target_include_directories(fake_driver SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  add_test_program(context_tests programs/contexts.cpp)
  set_property(TARGET context_tests PROPERTY LINK_LIBRARIES test_main fake_driver)
  add_test(NAME guard.contexts COMMAND ${CMAKE_COMMAND} -E env --unset=LD_PRELOAD $<TARGET_FILE:context_tests>)

  add_test(NAME toolkits COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DNVCC=${CMAKE_CUDA_COMPILER}
    -DWORK=${CMAKE_CURRENT_BINARY_DIR}/toolkits -P ${CMAKE_CURRENT_SOURCE_DIR}/programs/configure.cmake)
  add_test(NAME local_architectures COMMAND ${CMAKE_COMMAND}
    -DWORK=${CMAKE_CURRENT_BINARY_DIR}/gpus -P ${CMAKE_CURRENT_SOURCE_DIR}/programs/local_architectures.cmake)
endif()

# These programs are only compiled, and no further than it takes to check them.
set(check_program ${CMAKE_CUDA_COMPILER} -std=c++20 -ptx -I${PROJECT_SOURCE_DIR}/include)
if(CMAKE_CUDA_HOST_COMPILER)
  list(APPEND check_program -ccbin ${CMAKE_CUDA_HOST_COMPILER})
endif()
get_target_property(protozero protozero::protozero INTERFACE_INCLUDE_DIRECTORIES)
list(REMOVE_ITEM protozero ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
list(TRANSFORM protozero PREPEND -I)
list(APPEND check_program ${protozero})
set(on_library --pre-include spvox/compiled.hpp -DSPVOX_COMPILED_CUDA)
set(programs ${CMAKE_CURRENT_SOURCE_DIR}/programs)

function(add_refusal_test name sentence)
  add_test(NAME ${name}
    COMMAND ${CMAKE_COMMAND} "-DCOMMAND=${ARGN}" -DSENTENCE=${sentence} -P ${programs}/first_error.cmake)
endfunction()
set(two_devices "the operands are on different devices. move one with .to.device.")

add_test(NAME opening_program COMMAND ${check_program} ${on_library} ${programs}/opening.cu)
add_test(NAME docs.cuda COMMAND ${check_program} ${on_library} -I${snippets} ${CMAKE_CURRENT_SOURCE_DIR}/docs/on_gpu.cu)
add_refusal_test(mixed_devices.last_line ${two_devices} ${check_program} -DLAST_LINE ${programs}/opening.cu)
if(MSVC)
  return()
endif()

# nvcc parses the library anew for each case, where the C++ compiler can read it precompiled. So only
# `ctest -C extended` gives every case to nvcc as well.
list(TRANSFORM CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES PREPEND -I OUTPUT_VARIABLE cuda_includes)
set(plain ${CMAKE_CXX_COMPILER} -std=c++20 -DSPVOX_COMPILED_CUDA -I${PROJECT_SOURCE_DIR}/include ${cuda_includes}
  ${protozero})
add_refusal_test(compiled.absent_kernel "spvox::compiled does not hold" ${plain} -fsyntax-only -DABSENT
  ${programs}/absent_kernel.cpp)

add_refusal_test(mixed_types "the features are Half but the weights are float" ${plain} -fsyntax-only -DMIXED
  ${programs}/mixed_types.cpp)

file(CONFIGURE OUTPUT parts.hpp CONTENT "#include \"${programs}/parts.hpp\"\n")
add_test(NAME mixed_devices.precompile COMMAND ${plain} -x c++-header parts.hpp)
set_tests_properties(mixed_devices.precompile PROPERTIES FIXTURES_SETUP parts)
set(mixed ${programs}/mixed_devices.cpp)
file(STRINGS ${mixed} cases REGEX "if defined")
list(TRANSFORM cases REPLACE ".*\\((.+)\\)" "\\1")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${mixed})
foreach(case IN LISTS cases)
  string(TOLOWER ${case} name)
  add_refusal_test(mixed_devices.${name} ${two_devices} ${plain} -fsyntax-only -include parts.hpp -D${case} ${mixed})
  set_tests_properties(mixed_devices.${name} PROPERTIES FIXTURES_REQUIRED parts)
  set(with_nvcc ${check_program} -DSPVOX_COMPILED_CUDA -D${case} -x cu ${mixed})
  add_test(NAME mixed_devices_nvcc.${name} CONFIGURATIONS extended
    COMMAND ${CMAKE_COMMAND} "-DCOMMAND=${with_nvcc}" -DSENTENCE=${two_devices} -P ${programs}/first_error.cmake)
endforeach()
