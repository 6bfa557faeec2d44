# spvox._native: the extension module of the Python package. One build serves Python 3.10 and later.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT nanobind_DIR)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(spvox_python BACKEND_MODULE nanobind_backend NOMINSIZE NB_SUPPRESS_WARNINGS
  calibration.cpp cells.cpp clouds.cpp device.cpp layers.cpp memory.cpp module.cpp network.cpp
  points.cpp programs.cpp rows.cpp tensors.cpp windows.cpp $<TARGET_OBJECTS:spvox_c_core>)
call_compiled(spvox_python)
set_target_properties(spvox_python PROPERTIES OUTPUT_NAME _native)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  target_link_options(spvox_python PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()
install(TARGETS spvox_python LIBRARY DESTINATION spvox COMPONENT python EXCLUDE_FROM_ALL)
