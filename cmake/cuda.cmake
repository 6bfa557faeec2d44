# Enables CUDA C++20 if there is a compiler for it, and sets SPVOX_HAS_CUDA.

set(SPVOX_HAS_CUDA OFF)
if(NOT SPVOX_WITH_CUDA)
  message(STATUS "spvox: building without CUDA")
  return()
endif()

# The version comes first, since enabling the language with an old nvcc can end the configuration.
if(CMAKE_CUDA_COMPILER)
  list(GET CMAKE_CUDA_COMPILER 0 spvox_nvcc)
elseif(DEFINED ENV{CUDACXX})
  get_filename_component(spvox_nvcc "$ENV{CUDACXX}" PROGRAM PROGRAM_ARGS spvox_nvcc_flags)
else()
  find_program(spvox_nvcc nvcc PATHS ENV CUDA_PATH PATH_SUFFIXES bin NO_CACHE)
endif()
execute_process(COMMAND "${spvox_nvcc}" --version OUTPUT_VARIABLE spvox_nvcc_words ERROR_QUIET)
if(spvox_nvcc_words MATCHES "release ([0-9]+\\.[0-9]+)" AND CMAKE_MATCH_1 VERSION_LESS 12.2)
  message(STATUS "spvox: building without CUDA, since nvcc ${CMAKE_MATCH_1} is older than 12.2")
  return()
endif()

if(NOT SPVOX_REQUIRE_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    unset(CMAKE_CUDA_COMPILER CACHE)  # so that the next run looks again
    message(STATUS "spvox: building without CUDA")
    return()
  endif()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/local_architectures.cmake)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # A build that stays on this machine is for its GPUs, with PTX for later ones. A library may be moved
  # to any machine, so it gets machine code for each generation, and PTX for those to come. A Jetson
  # Orin, sm_87, does not run sm_80's machine code.
  spvox_local_architectures(spvox_architectures "${spvox_nvcc}")
  if(NOT spvox_architectures OR NOT (SPVOX_DEVELOP OR SKBUILD))
    set(spvox_architectures 75-real 80 90a)
    if(SPVOX_DEVELOP)
      set(spvox_architectures 80)
    endif()
    if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
      list(APPEND spvox_architectures 87-real)
    endif()
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${spvox_architectures} CACHE STRING "CUDA architectures")
endif()
if(SPVOX_DEVELOP)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared CACHE STRING "Shared or Static")
endif()

# spvox::cuda raises this to 20, which CMake before 3.25.2 cannot do while it enables the language.
# Nor does CMake 3.24 take 90a until afterwards.
set(CMAKE_CUDA_STANDARD 17)
set(spvox_architectures "${CMAKE_CUDA_ARCHITECTURES}")
if(spvox_architectures MATCHES 90a)
  string(REPLACE 90a 90 CMAKE_CUDA_ARCHITECTURES "${spvox_architectures}")
endif()
enable_language(CUDA)
unset(CMAKE_CUDA_STANDARD)
if(spvox_architectures MATCHES 90a)
  set(CMAKE_CUDA_ARCHITECTURES "${spvox_architectures}")
endif()

set(SPVOX_HAS_CUDA ON)
message(STATUS "spvox: building with CUDA for architectures ${CMAKE_CUDA_ARCHITECTURES}")
