# A project of your own on spvox::compiled. It uses a GPU, and enables no language but C++. Copy this
# folder, and configure it in one of two ways:
#   cmake -B build                       an installed spvox, or that of vcpkg or Conan
#   cmake -B build -DSPVOX_CHECKOUT=DIR  add_subdirectory
cmake_minimum_required(VERSION 3.24)
project(compiled LANGUAGES CXX)

if(SPVOX_CHECKOUT)
  set(SPVOX_BUILD_COMPILED ON)
  add_subdirectory(${SPVOX_CHECKOUT} spvox)
else()
  find_package(spvox 1.1 CONFIG REQUIRED compiled)
endif()

add_executable(compiled main.cpp)
target_link_libraries(compiled PRIVATE spvox::compiled)
