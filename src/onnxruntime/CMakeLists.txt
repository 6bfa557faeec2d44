# spvox::onnxruntime: the operators of a pipeline, as a library that ONNX Runtime loads.

add_library(spvox_onnxruntime SHARED register.cpp)
add_library(spvox::onnxruntime ALIAS spvox_onnxruntime)
call_compiled(spvox_onnxruntime)
set_target_properties(spvox_onnxruntime PROPERTIES EXPORT_NAME onnxruntime WINDOWS_EXPORT_ALL_SYMBOLS ON)
target_link_libraries(spvox_onnxruntime PRIVATE $<BUILD_INTERFACE:protozero::protozero>)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # The runtime unloads it with a session's options, while it may still hold the operators.
  target_link_options(spvox_onnxruntime PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,-z,nodelete)
endif()
if(SPVOX_BUILD_PYTHON)
  add_dependencies(spvox_python spvox_onnxruntime)
  install(FILES $<TARGET_FILE:spvox_onnxruntime> DESTINATION spvox COMPONENT python EXCLUDE_FROM_ALL)
endif()
