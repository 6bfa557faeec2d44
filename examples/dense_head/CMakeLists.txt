cmake_minimum_required(VERSION 3.24)
project(dense_head LANGUAGES CXX)

find_package(spvox 1.1 CONFIG REQUIRED COMPONENTS onnxruntime)
find_package(onnxruntime CONFIG REQUIRED)
# Its packages keep this header in different places.
find_path(ORT_HEADERS onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)

add_executable(dense_head main.cpp)
target_include_directories(dense_head SYSTEM PRIVATE ${ORT_HEADERS})
target_compile_definitions(dense_head PRIVATE "SPVOX_OPERATORS=\"$<TARGET_FILE:spvox::onnxruntime>\"")
target_link_libraries(dense_head PRIVATE spvox::spvox onnxruntime::onnxruntime)
