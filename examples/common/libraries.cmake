# CLI11 and stb, as the target example_libraries: the installed ones, or else a download.
include(FetchContent)

FetchContent_Declare(CLI11
  GIT_REPOSITORY https://github.com/CLIUtils/CLI11.git GIT_TAG v2.4.2 GIT_SHALLOW ON FIND_PACKAGE_ARGS CONFIG)
FetchContent_MakeAvailable(CLI11)

find_path(STB_INCLUDE_DIR stb_image_write.h PATH_SUFFIXES stb)
if(NOT STB_INCLUDE_DIR)
  FetchContent_Declare(stb
    GIT_REPOSITORY https://github.com/nothings/stb.git GIT_TAG 8b5f1f37b5b75829fc72d38e7b5d4bcbf8a26d55)
  FetchContent_MakeAvailable(stb)
  set(STB_INCLUDE_DIR ${stb_SOURCE_DIR})
endif()

add_library(example_libraries INTERFACE)
target_include_directories(example_libraries SYSTEM INTERFACE ${STB_INCLUDE_DIR})
target_link_libraries(example_libraries INTERFACE CLI11::CLI11)
