# Every file that ends in _test.cpp or _test.cu is a test. Those in cpu/ and io/ run on the CPU, those
# in cuda/ on a GPU, and all others on both.
file(GLOB_RECURSE portable_tests CONFIGURE_DEPENDS *_test.cpp *_test.cu)
if(NOT TARGET spvox_c)
  list(FILTER portable_tests EXCLUDE REGEX "/c/[^/]*$")
endif()
set(host_tests ${portable_tests})
set(gpu_tests ${portable_tests})
list(FILTER host_tests EXCLUDE REGEX "/cuda/[^/]*$")
list(FILTER gpu_tests EXCLUDE REGEX "/(cpu|io)/[^/]*$")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${portable_tests})

# On spvox::compiled the kernels have the library's optimisation, and a test only calls them.
# Without it a test holds every operator in every type, and optimising that would take many minutes.
set(unoptimised $<$<COMPILE_LANG_AND_ID:CXX,GNU,Clang,AppleClang>:-O0>)

add_library(test_support STATIC support/dense_reference.cpp support/files.cpp support/trials.cpp)
set_source_files_properties(support/files.cpp support/main.cpp cuda/main.cpp PROPERTIES
  COMPILE_OPTIONS ${unoptimised})
# The reference is no part of the library, and would take most of a run under the sanitizers.
set_source_files_properties(support/dense_reference.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-fno-sanitize=all;-O3>")
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_link_libraries(test_support PUBLIC spvox::onnx spvox::safetensors doctest::doctest)

add_library(test_main OBJECT support/main.cpp)
target_link_libraries(test_main PUBLIC test_support)

# Each file would instantiate the library anew, so a program is compiled as one.
function(add_test_program program)
  add_executable(${program} ${ARGN})
  target_compile_options(${program} PRIVATE ${unoptimised})
  target_link_libraries(${program} PRIVATE $<TARGET_NAME_IF_EXISTS:spvox_compiled>)
  set_target_properties(${program} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  if(WIN32)  # its object files cannot hold that many names
    set_target_properties(${program} PROPERTIES UNITY_BUILD_BATCH_SIZE 7)
  endif()
endfunction()

# Makes a test of each doctest suite in the SOURCES, and one that fails if a case is in none of them.
# A suite that lacks its data or its GPUs runs no case, and is reported as skipped.
function(add_suites prefix program)
  cmake_parse_arguments(PARSE_ARGV 2 given "" "" "SOURCES;EXCEPT")
  set(suites "")
  foreach(source IN LISTS given_SOURCES)
    file(STRINGS ${source} lines REGEX "^TEST_SUITE")
    list(TRANSFORM lines REPLACE "^TEST_SUITE\\(\"([a-z_]+)\".*" "\\1")
    list(APPEND suites ${lines})
  endforeach()
  list(REMOVE_DUPLICATES suites)
  list(JOIN suites , known)
  add_test(NAME ${prefix}.no_stray_case COMMAND ${program} --count --no-skip --test-suite-exclude=${known})
  set_tests_properties(${prefix}.no_stray_case PROPERTIES
    PASS_REGULAR_EXPRESSION "filters: 0" SKIP_REGULAR_EXPRESSION "no GPU")
  list(REMOVE_ITEM suites ${given_EXCEPT} "")
  foreach(suite IN LISTS suites)
    add_test(NAME ${prefix}.${suite} COMMAND ${program} --test-suite=${suite})
    set_tests_properties(${prefix}.${suite} PROPERTIES
      SKIP_RETURN_CODE 77 SKIP_REGULAR_EXPRESSION "test cases: +0 ")
  endforeach()
endfunction()

add_test_program(cpu_tests ${host_tests})
target_link_libraries(cpu_tests PRIVATE test_main $<TARGET_NAME_IF_EXISTS:spvox_c>)
if(TARGET spvox_c AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_test(NAME c.exports COMMAND ${CMAKE_COMMAND} -Dnm=${CMAKE_NM} -Dlibrary=$<TARGET_FILE:spvox_c>
    -P ${CMAKE_CURRENT_SOURCE_DIR}/programs/c_exports.cmake)
endif()
add_suites(cpu cpu_tests SOURCES ${host_tests})

# A part of cpu_tests, for a build under ThreadSanitizer.
add_test_program(thread_tests EXCLUDE_FROM_ALL cpu/threads_test.cpp)
target_link_libraries(thread_tests PRIVATE test_main)
if(CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  add_test(NAME threads COMMAND thread_tests)
endif()

if(NOT MSVC)
  add_executable(fast_math_test programs/fast_math.cpp)
  target_compile_options(fast_math_test PRIVATE -ffast-math)
  target_link_libraries(fast_math_test PRIVATE test_main)
  add_test(NAME cpu.fast_math COMMAND fast_math_test)
endif()

function(add_program_test name program)
  add_test(NAME example.${name}
    COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:${program}> -DWORK=${CMAKE_CURRENT_BINARY_DIR}/${name}
      ${ARGN} -P ${CMAKE_CURRENT_SOURCE_DIR}/programs/${program}.cmake)
endfunction()

if(SPVOX_BUILD_EXAMPLES)
  add_test(NAME example.quickstart COMMAND quickstart)
  set_tests_properties(example.quickstart PROPERTIES PASS_REGULAR_EXPRESSION "^3 voxels in, 12 out")
  foreach(program backbone detect infer own_buffers realtime train)
    add_program_test(${program} ${program} -DDEVICE=cpu)
  endforeach()
  if(SPVOX_BUILD_C)
    add_test(NAME example.c_interface COMMAND c_interface)
    set_tests_properties(example.c_interface PROPERTIES
      PASS_REGULAR_EXPRESSION "^output 21 40, weight gradient 21 202")
  endif()
endif()

set(snippets ${CMAKE_CURRENT_BINARY_DIR}/snippets)
include(docs/snippets.cmake)
add_test_program(docs_tests docs/on_cpu.cpp)
target_include_directories(docs_tests PRIVATE ${snippets})
target_link_libraries(docs_tests PRIVATE test_main)
add_test(NAME docs.cpu COMMAND docs_tests)

if(SPVOX_HAS_CUDA AND SPVOX_BUILD_COMPILED)
  include(cuda.cmake)
else()
  add_test(NAME cuda COMMAND ${CMAKE_COMMAND} -E echo "built without CUDA or spvox::compiled")
  set_tests_properties(cuda PROPERTIES SKIP_REGULAR_EXPRESSION "without CUDA")
endif()
