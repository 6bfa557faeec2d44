# Which architectures a build chooses, with stand-ins for nvidia-smi and nvcc.
cmake_minimum_required(VERSION 3.24)
include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/local_architectures.cmake)

function(program name text)
  file(WRITE ${WORK}/${name} "#!/bin/sh\nprintf '${text}'\n")
  file(CHMOD ${WORK}/${name} PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
endfunction()

function(expect capabilities expected)
  program(nvidia-smi "${capabilities}")
  spvox_local_architectures(found ${WORK}/nvcc)
  if(NOT found STREQUAL expected)
    message(FATAL_ERROR "For '${capabilities}' it chose '${found}', not '${expected}'")
  endif()
endfunction()

set(ENV{PATH} "${WORK}:$ENV{PATH}")
program(nvcc "compute_61\ncompute_75\ncompute_80\ncompute_89\ncompute_90\n")
expect("8.9\n8.9\n" 89)
expect("9.0\n6.1\n7.5\n" "90a;90-virtual;75")
expect("12.0\n" 80)
expect("Failed to initialize NVML: version 580.1\n" "")
