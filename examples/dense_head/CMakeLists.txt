cmake_minimum_required(VERSION 3.24)
project(dense_head LANGUAGES CXX)

find_package(spvox 1.1 CONFIG REQUIRED COMPONENTS onnx safetensors)
find_package(onnxruntime CONFIG REQUIRED)

add_executable(dense_head main.cpp)
target_link_libraries(dense_head PRIVATE spvox::onnx spvox::safetensors onnxruntime::onnxruntime)
