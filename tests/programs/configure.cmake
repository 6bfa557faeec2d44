# Configures the project in SOURCE, in the folder WORK, with the toolkits that users have.

function(configure name pattern)
  execute_process(COMMAND ${CMAKE_COMMAND} -S ${SOURCE} -B ${WORK}/${name} -DSPVOX_DEVELOP=OFF
      -DSPVOX_BUILD_COMPILED=ON ${ARGN}
    RESULT_VARIABLE status OUTPUT_VARIABLE out ERROR_VARIABLE out)
  if(NOT "${out}status ${status}" MATCHES "${pattern}")
    message(FATAL_ERROR "${name} gave status ${status}:\n${out}")
  endif()
endfunction()

file(REMOVE_RECURSE ${WORK})
unset(ENV{CUDAARCHS})
unset(ENV{CUDACXX})
configure(orin "architectures [-0-9a-z;]*;80;90a;87-real.*status 0" -DCMAKE_CUDA_COMPILER=${NVCC}
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64)

set(ENV{PATH} "${WORK}/old:$ENV{PATH}")
foreach(version 11.5 12.1)
  file(WRITE ${WORK}/old/nvcc "#!/bin/sh\necho 'Cuda compilation tools, release ${version}, V${version}.1'\n")
  file(CHMOD ${WORK}/old/nvcc PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
  configure(${version} "without CUDA, since nvcc ${version} is older than 12.2.*status 0")
endforeach()
configure(required "nvcc 12.2 or later.*status 1" -DSPVOX_REQUIRE_CUDA=ON)
