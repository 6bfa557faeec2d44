# These run on both devices.
set(portable_tests
  backward/finite_differences_test.cpp
  backward/gradient_cases_test.cpp
  core/feature_type_test.cpp
  core/point_records_test.cpp
  core/sparse_tensor_test.cpp
  core/tensor_test.cpp
  models/residual_models_test.cpp
  models/sp_middle_fhd_test.cpp
  nn/convolution_cases_test.cpp
  nn/convolution_test.cpp
  nn/frames_test.cpp
  nn/pooling_test.cpp
  nn/row_layers_test.cpp
  nn/sequential_test.cpp
  nn/spconv_test.cpp
  nn/state_test.cpp
  nn/upsampling_test.cpp
  nn/window_properties_test.cpp
  ops/combine_test.cpp
  ops/dense_maps_test.cpp
  ops/indice_pairs_test.cpp
  ops/no_rows_test.cpp
  ops/select_rows_test.cpp
  ops/voxelize_test.cpp
  train/optimizer_test.cpp
  train/tape_test.cpp)
set(portable_suites core ops convolution properties nn frames many_frames gradients training
  spconv spconv_model)

add_library(test_support STATIC support/dense_reference.cpp support/files.cpp support/trials.cpp)
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_link_libraries(test_support PUBLIC spvox::safetensors doctest::doctest)

# Makes a test of each doctest suite. One that lacks its data or its GPUs runs no case, and is
# reported as skipped.
function(add_suites prefix program)
  foreach(suite IN LISTS ARGN)
    add_test(NAME ${prefix}.${suite} COMMAND ${program} --test-suite=${suite})
    set_tests_properties(${prefix}.${suite} PROPERTIES
      SKIP_RETURN_CODE 77 SKIP_REGULAR_EXPRESSION "test cases: +0 ")
  endforeach()
endfunction()

add_library(test_main OBJECT support/main.cpp)
target_link_libraries(test_main PUBLIC test_support)

add_executable(cpu_tests ${portable_tests} io/points_test.cpp io/safetensors_test.cpp)
add_suites(cpu cpu_tests ${portable_suites} spconv_full_scan io public_clouds)
# It holds every operator in every type, and full optimisation would double its build.
set(SPVOX_CPU_TESTS_LEVEL -O1 CACHE STRING "The optimisation flag of cpu_tests")
target_compile_options(cpu_tests PRIVATE
  $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:${SPVOX_CPU_TESTS_LEVEL}>)

# The kernels as a user's build has them.
add_executable(cpu_kernel_tests cpu/cpu_test.cpp cpu/large_test.cpp)
add_suites(cpu cpu_kernel_tests cpu large)

add_executable(thread_tests cpu/threads_test.cpp)
add_suites(cpu thread_tests threads)

foreach(program cpu_tests cpu_kernel_tests thread_tests)
  target_link_libraries(${program} PRIVATE test_main)
  set_target_properties(${program} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endforeach()

if(NOT MSVC)
  add_executable(fast_math_test programs/fast_math.cpp)
  target_compile_options(fast_math_test PRIVATE -ffast-math)
  target_link_libraries(fast_math_test PRIVATE test_main)
  add_test(NAME cpu.fast_math COMMAND fast_math_test)
endif()

if(SPVOX_BUILD_EXAMPLES)
  add_test(NAME example.quickstart COMMAND quickstart)
  set_tests_properties(example.quickstart PROPERTIES PASS_REGULAR_EXPRESSION "^3 voxels in, 12 out")
  foreach(program backbone realtime train)
    add_test(NAME example.${program}
      COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:${program}> -DWORK=${CMAKE_CURRENT_BINARY_DIR}/${program}
        -P ${CMAKE_CURRENT_SOURCE_DIR}/programs/${program}.cmake)
  endforeach()
endif()

add_executable(train_steps EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/scripts/peer/train_steps.cpp)
target_link_libraries(train_steps PRIVATE spvox::safetensors)

set(snippets ${CMAKE_CURRENT_BINARY_DIR}/snippets)
include(docs/snippets.cmake)
add_executable(docs_tests docs/on_cpu.cpp)
target_include_directories(docs_tests PRIVATE ${snippets})
target_compile_options(docs_tests PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-O0>)
target_link_libraries(docs_tests PRIVATE test_main)
add_test(NAME docs.cpu COMMAND docs_tests)

if(SPVOX_HAS_CUDA)
  include(cuda.cmake)
else()
  add_test(NAME cuda COMMAND ${CMAKE_COMMAND} -E echo "built without CUDA")
  set_tests_properties(cuda PROPERTIES SKIP_REGULAR_EXPRESSION "without CUDA")
endif()
