# Runs the program in PROGRAM in the folder WORK, as a user would.

file(REMOVE_RECURSE ${WORK})
file(MAKE_DIRECTORY ${WORK})

# run(STATUS PATTERN ARGUMENT...). A failure must be one line on stderr.
function(run expected_status pattern)
  execute_process(COMMAND ${PROGRAM} ${ARGN}
    WORKING_DIRECTORY ${WORK} RESULT_VARIABLE status OUTPUT_VARIABLE out ERROR_VARIABLE err)
  if(expected_status EQUAL 1)
    set(out "${err}")
    set(pattern "^[^\n]*${pattern}[^\n]*\n$")
  endif()
  if(NOT status EQUAL expected_status OR NOT out MATCHES "${pattern}")
    message(FATAL_ERROR "${PROGRAM} ${ARGN} gave status ${status}:\n${out}${err}")
  endif()
endfunction()

function(require_same_files first second)
  execute_process(COMMAND ${CMAKE_COMMAND} -E compare_files ${WORK}/${first} ${WORK}/${second}
    COMMAND_ERROR_IS_FATAL ANY)
endfunction()

function(require_png name)
  file(READ ${WORK}/${name} signature LIMIT 4 HEX)
  if(NOT signature STREQUAL 89504e47)
    message(FATAL_ERROR "${name} is no PNG file")
  endif()
endfunction()
