# Enables CUDA C++20 if there is a compiler for it, and sets SPVOX_HAS_CUDA.

set(SPVOX_HAS_CUDA OFF)
if(SPVOX_WITH_CUDA AND NOT SPVOX_REQUIRE_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(NOT SPVOX_WITH_CUDA OR NOT (SPVOX_REQUIRE_CUDA OR CMAKE_CUDA_COMPILER))
  if(NOT CMAKE_CUDA_COMPILER)
    unset(CMAKE_CUDA_COMPILER CACHE)  # so that the next run looks again
  endif()
  message(STATUS "spvox: building without CUDA")
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # "native" is an error on a machine with no GPU. A library may be moved to any machine, so it gets
  # machine code for each generation, and PTX for those to come.
  execute_process(COMMAND nvidia-smi --list-gpus RESULT_VARIABLE no_gpu OUTPUT_QUIET ERROR_QUIET)
  if(NOT SPVOX_DEVELOP)
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90 CACHE STRING "CUDA architectures")
  elseif(no_gpu EQUAL 0)
    set(CMAKE_CUDA_ARCHITECTURES native CACHE STRING "CUDA architectures")
  else()
    set(CMAKE_CUDA_ARCHITECTURES 80 CACHE STRING "CUDA architectures")
  endif()
endif()
if(SPVOX_DEVELOP)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared CACHE STRING "Shared or Static")
endif()

# spvox::cuda raises this to 20, which CMake before 3.25.2 cannot do while it enables the language.
set(CMAKE_CUDA_STANDARD 17)
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  message(STATUS "spvox: building without CUDA, since nvcc ${CMAKE_CUDA_COMPILER_VERSION} is older than 12")
  return()
endif()
unset(CMAKE_CUDA_STANDARD)

set(SPVOX_HAS_CUDA ON)
message(STATUS "spvox: building with CUDA for architectures ${CMAKE_CUDA_ARCHITECTURES}")
