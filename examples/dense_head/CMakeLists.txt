cmake_minimum_required(VERSION 3.24)
project(dense_head LANGUAGES CXX)

find_package(spvox 1.1 CONFIG REQUIRED COMPONENTS onnx safetensors)
find_package(onnxruntime CONFIG REQUIRED)
# Its packages keep this header in different places.
find_path(ORT_HEADERS onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)

add_executable(dense_head main.cpp)
target_include_directories(dense_head SYSTEM PRIVATE ${ORT_HEADERS})
target_link_libraries(dense_head PRIVATE spvox::onnx spvox::safetensors onnxruntime::onnxruntime)
