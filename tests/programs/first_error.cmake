# Runs the compiler command in COMMAND, and passes if its first error holds SENTENCE.
execute_process(COMMAND ${COMMAND} RESULT_VARIABLE status OUTPUT_VARIABLE log ERROR_VARIABLE log)
string(REGEX MATCH "error[^\n]*" first_error "${log}")
if(status EQUAL 0 OR NOT first_error MATCHES "spvox: ${SENTENCE}")
  message(FATAL_ERROR "The first error is not 'spvox: ${SENTENCE}':\n${log}")
endif()
