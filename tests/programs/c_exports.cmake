# The C library exports its own functions and nothing else.

execute_process(COMMAND ${nm} --dynamic --defined-only ${library}
  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE "[^\n]* spvox_[a-z_]+\n" "" others "${symbols}")
if(NOT symbols MATCHES " spvox_convolve\n" OR NOT others STREQUAL "")
  message(FATAL_ERROR "It lacks spvox_convolve, or exports:\n${others}")
endif()
