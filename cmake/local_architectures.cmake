# The architectures of this machine's GPUs, or none. CMake's "native" is an error without a GPU, has no
# PTX, and leaves out the instructions of sm_90a.
function(spvox_local_architectures result nvcc)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE printed ERROR_QUIET)
  execute_process(COMMAND "${nvcc}" --list-gpu-arch OUTPUT_VARIABLE known ERROR_QUIET)
  string(REGEX MATCHALL "[^\r\n]+" lines "${printed}")
  list(FILTER lines INCLUDE REGEX "^[0-9]+\\.[0-9]$")
  list(TRANSFORM lines REPLACE "\\." "")
  set(found "")
  foreach(number IN LISTS lines)
    if(number LESS 75)
      continue()
    elseif(number EQUAL 90)
      list(APPEND found 90a 90-virtual)  # no later GPU runs the PTX of sm_90a
    elseif(known MATCHES "compute_${number}\n")
      list(APPEND found ${number})
    else()
      list(APPEND found 80)  # it is newer than this nvcc
    endif()
  endforeach()
  list(REMOVE_DUPLICATES found)
  set(${result} "${found}" PARENT_SCOPE)
endfunction()
