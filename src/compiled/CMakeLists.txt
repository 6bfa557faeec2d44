# spvox::compiled: the kernels of the usual types, built once.

add_library(spvox_compiled cells.cpp host.cpp)
add_library(spvox::compiled ALIAS spvox_compiled)
set_target_properties(spvox_compiled PROPERTIES
  EXPORT_NAME compiled VERSION ${PROJECT_VERSION} POSITION_INDEPENDENT_CODE ON LINKER_LANGUAGE CXX
  WINDOWS_EXPORT_ALL_SYMBOLS ON)
target_link_libraries(spvox_compiled PUBLIC spvox::spvox)
target_compile_definitions(spvox_compiled PUBLIC SPVOX_COMPILED)

set(cpu_types float Half BFloat16 double)
if(SPVOX_BUILD_PYTHON AND NOT (SPVOX_DEVELOP OR SPVOX_INSTALL OR SPVOX_BUILD_C))
  target_compile_definitions(spvox_compiled PUBLIC SPVOX_PYTHON_ONLY)
  # What is left of the CPU's files takes hardly longer than their headers, so they go in two.
  set_target_properties(spvox_compiled PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  set_source_files_properties(cells.cpp host.cpp ${CMAKE_CURRENT_BINARY_DIR}/float_features.cpp
    ${CMAKE_CURRENT_BINARY_DIR}/double_features.cpp PROPERTIES UNITY_GROUP wide)
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/Half_features.cpp
    ${CMAKE_CURRENT_BINARY_DIR}/BFloat16_features.cpp PROPERTIES UNITY_GROUP narrow)
else()
  list(APPEND cpu_types Tf32)
endif()

# Compiles a file here for each of the feature types that follow, so that a build can use several cores.
function(add_feature_types source)
  foreach(type ${ARGN})
    set(list SPVOX_NARROW_INSTANCES)
    if(type MATCHES "float|double")
      set(list SPVOX_WIDE_INSTANCES)
    endif()
    file(CONFIGURE OUTPUT ${type}_${source} CONTENT "#define SPVOX_LIST ${list}
#define SPVOX_TYPE ${type}
#include \"${CMAKE_CURRENT_SOURCE_DIR}/${source}\"
#undef SPVOX_LIST
#undef SPVOX_TYPE
")
    target_sources(spvox_compiled PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${type}_${source})
  endforeach()
endfunction()

add_feature_types(features.cpp ${cpu_types})
if(NOT SPVOX_HAS_CUDA)
  return()
endif()

target_sources(spvox_compiled PRIVATE cells.cu int8.cu)
add_feature_types(features.cu float Half BFloat16 Tf32 double)
target_compile_definitions(spvox_compiled PUBLIC SPVOX_COMPILED_CUDA)
target_link_libraries(spvox_compiled PRIVATE $<BUILD_INTERFACE:spvox::cuda>)

# A program that has no nvcc needs the runtime's headers and library from this target.
find_package(CUDAToolkit REQUIRED GLOBAL)
set_target_properties(spvox_compiled PROPERTIES CUDA_RUNTIME_LIBRARY None)
string(TOUPPER "${CMAKE_CUDA_RUNTIME_LIBRARY}" runtime)
if(runtime STREQUAL SHARED)
  target_link_libraries(spvox_compiled PUBLIC CUDA::cudart)
else()
  target_link_libraries(spvox_compiled PUBLIC CUDA::cudart_static)
endif()
