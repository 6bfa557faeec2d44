# spvox::c: the C interface, as a shared library that holds spvox::compiled and exports none of it.

if(NOT TARGET spvox_compiled)
  message(FATAL_ERROR "spvox: SPVOX_BUILD_C needs -DSPVOX_BUILD_COMPILED=ON")
endif()

add_library(spvox_c SHARED boxes.cpp cells.cpp devices.cpp library.cpp multiply.cpp network.cpp
  norms.cpp operators.cpp pairs.cpp voxelize.cpp watch.cpp)
add_library(spvox::c ALIAS spvox_c)
set_target_properties(spvox_c PROPERTIES
  EXPORT_NAME c SOVERSION 1 UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 WINDOWS_EXPORT_ALL_SYMBOLS ON)
target_include_directories(spvox_c INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(spvox_c PRIVATE spvox::compiled)
if(TARGET protozero::protozero AND NOT SKBUILD)  # the Python package loads no network
  target_link_libraries(spvox_c PRIVATE $<BUILD_INTERFACE:protozero::protozero>)
  target_compile_definitions(spvox_c PRIVATE SPVOX_HAS_PROTOZERO)
endif()
target_compile_definitions(spvox_c PRIVATE
  "SPVOX_ARCHITECTURES=\"$<$<BOOL:${SPVOX_HAS_CUDA}>:$<JOIN:${CMAKE_CUDA_ARCHITECTURES}, >>\"")
# The kernels are in spvox::compiled, optimised, and what is left here only calls them.
target_compile_options(spvox_c PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-Og>)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  target_link_options(spvox_c PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()

# The Python package loads it from its own folder.
install(PROGRAMS $<TARGET_FILE:spvox_c> DESTINATION spvox RENAME libspvox_c.so
  COMPONENT python EXCLUDE_FROM_ALL)
