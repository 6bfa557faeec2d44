# spvox::c: the C interface, as a shared library that holds spvox::compiled and exports none of it.

# The part that the Python module holds too.
add_library(spvox_c_core OBJECT
  boxes.cpp cells.cpp convolve.cpp devices.cpp library.cpp operators.cpp pairs.cpp watch.cpp)
call_compiled(spvox_c_core)
target_compile_definitions(spvox_c_core PRIVATE
  "SPVOX_ARCHITECTURES=\"$<$<BOOL:${SPVOX_HAS_CUDA}>:$<JOIN:${CMAKE_CUDA_ARCHITECTURES}, >>\"")
if(NOT SPVOX_BUILD_C)
  return()
endif()

add_library(spvox_c SHARED
  multiply.cpp network.cpp norms.cpp voxelize.cpp $<TARGET_OBJECTS:spvox_c_core>)
add_library(spvox::c ALIAS spvox_c)
call_compiled(spvox_c)
set_target_properties(spvox_c PROPERTIES EXPORT_NAME c SOVERSION 1 WINDOWS_EXPORT_ALL_SYMBOLS ON)
target_include_directories(spvox_c INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
if(TARGET protozero::protozero)
  target_link_libraries(spvox_c PRIVATE $<BUILD_INTERFACE:protozero::protozero>)
  target_compile_definitions(spvox_c PRIVATE SPVOX_HAS_PROTOZERO)
endif()
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  target_link_options(spvox_c PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()
