# The targets on top of spvox::spvox. A checkout and an installed package both include this.

if(NOT TARGET spvox::cuda)
  add_library(spvox::cuda INTERFACE IMPORTED ${spvox_scope})
  target_link_libraries(spvox::cuda INTERFACE spvox::spvox)
  if(CMAKE_VERSION VERSION_LESS 3.25.2)
    # These do not know nvcc's flag for C++20, and ask for it in any project whose C++ is 20.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
    target_compile_options(spvox::cuda INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
  else()
    target_compile_features(spvox::cuda INTERFACE cuda_std_20)
  endif()
endif()

# protozero is headers alone, and most of its packages have no CMake config.
macro(spvox_find_protozero)
  if(NOT TARGET protozero::protozero)
    find_package(protozero CONFIG QUIET)
  endif()
  if(NOT TARGET protozero::protozero)
    find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
    if(PROTOZERO_INCLUDE_DIR)
      add_library(protozero::protozero INTERFACE IMPORTED ${spvox_scope})
      target_include_directories(protozero::protozero INTERFACE ${PROTOZERO_INCLUDE_DIR})
    endif()
  endif()
endmacro()

# These two need nothing until a target links them.
if(NOT TARGET spvox::onnx)
  add_library(spvox::onnx INTERFACE IMPORTED ${spvox_scope})
  target_link_libraries(spvox::onnx INTERFACE spvox::spvox protozero::protozero)
endif()
if(NOT TARGET spvox::safetensors)
  add_library(spvox::safetensors INTERFACE IMPORTED ${spvox_scope})
  target_link_libraries(spvox::safetensors INTERFACE spvox::spvox nlohmann_json::nlohmann_json)
endif()
