cmake_minimum_required(VERSION 3.24)

file(STRINGS include/spvox/version.hpp numbers REGEX "^#define SPVOX_VERSION_[A-Z]+ ")
list(TRANSFORM numbers REPLACE ".* " "")
list(JOIN numbers . version)
project(spvox VERSION ${version} LANGUAGES CXX
  DESCRIPTION "Sparse tensors and sparse convolution for CPU and CUDA")

option(SPVOX_DEVELOP "Offer the examples, tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(SPVOX_INSTALL "Install the headers and the CMake package" ${PROJECT_IS_TOP_LEVEL})

include(GNUInstallDirs)
find_package(Threads REQUIRED)

add_library(spvox INTERFACE)
add_library(spvox::spvox ALIAS spvox)
target_include_directories(spvox INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(spvox INTERFACE cxx_std_20)
target_link_libraries(spvox INTERFACE Threads::Threads)

set(spvox_scope GLOBAL)
include(cmake/components.cmake)
if(SPVOX_INSTALL)
  include(cmake/install.cmake)
endif()
if(NOT SPVOX_DEVELOP)
  return()
endif()

option(SPVOX_WITH_CUDA "Build the CUDA programs if nvcc is found" ON)
option(SPVOX_BUILD_EXAMPLES "Build the examples" ON)
option(SPVOX_BUILD_TESTS "Build the tests" ON)
option(SPVOX_BUILD_BENCHMARKS "Offer the benchmarks, as the target spvox_bench" ON)
option(SPVOX_TEST_MORE "Also test sm_75, and every way of mixing devices" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/cuda.cmake)
include(cmake/dependencies.cmake)

add_compile_options(
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU,Clang,AppleClang>:-Wall;-Wextra;-Wpedantic;-Wshadow>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")

enable_testing()
if(SPVOX_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(SPVOX_BUILD_BENCHMARKS)
  add_subdirectory(bench EXCLUDE_FROM_ALL)
endif()
if(SPVOX_BUILD_TESTS)
  add_subdirectory(tests)
endif()
if(TARGET cuda_tests AND TARGET realtime AND TARGET spvox_bench)
  # What bench/gpu runs. As one target, it all builds at once.
  add_custom_target(gpu_programs)
  add_dependencies(gpu_programs cuda_tests realtime spvox_bench spvox_worker)
endif()
