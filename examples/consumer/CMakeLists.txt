# A project of your own that uses spvox. Copy this folder, and configure it in one of three ways:
#   cmake -B build                       an installed spvox, or that of vcpkg or Conan
#   cmake -B build -DSPVOX_CHECKOUT=DIR  add_subdirectory
#   cmake -B build -DSPVOX_GIT=URL       FetchContent
cmake_minimum_required(VERSION 3.24)
project(consumer LANGUAGES CXX)

find_program(CMAKE_CUDA_COMPILER nvcc)
if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_STANDARD 17)  # CMake before 3.25.2 cannot enable the language at 20
  enable_language(CUDA)
  unset(CMAKE_CUDA_STANDARD)
  set(components cuda)
endif()

if(SPVOX_CHECKOUT)
  add_subdirectory(${SPVOX_CHECKOUT} spvox)
elseif(SPVOX_GIT)
  include(FetchContent)
  set(SPVOX_GIT_TAG main CACHE STRING "The branch, tag or commit to fetch")
  FetchContent_Declare(spvox GIT_REPOSITORY ${SPVOX_GIT} GIT_TAG ${SPVOX_GIT_TAG})
  FetchContent_MakeAvailable(spvox)
else()
  find_package(spvox 1.0 CONFIG REQUIRED ${components})
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE spvox::spvox)

if(CMAKE_CUDA_COMPILER)
  add_executable(consumer_cuda main.cu)
  target_link_libraries(consumer_cuda PRIVATE spvox::cuda)
endif()
