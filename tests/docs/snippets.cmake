# Compiles the C++ in the docs. A block opens with "```cpp NAME" and becomes the file NAME.inc, which
# on_cpu.cpp or on_gpu.cu must include.

set(snippets ${CMAKE_CURRENT_BINARY_DIR}/snippets)
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
file(GLOB users ${CMAKE_CURRENT_LIST_DIR}/on_*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages} ${users})

set(included "")
foreach(user IN LISTS users)
  file(READ ${user} text)
  string(APPEND included "${text}")
endforeach()

foreach(page IN LISTS pages)
  file(READ ${page} rest)
  while(rest MATCHES "```cpp ?([a-z_]*)\n(.*)")
    set(name ${CMAKE_MATCH_1})
    set(rest "${CMAKE_MATCH_2}")
    if(NOT included MATCHES "#include \"${name}\\.inc\"")
      message(FATAL_ERROR "No file in tests/docs includes the block '${name}' of ${page}")
    endif()
    string(FIND "${rest}" "```" end)
    string(SUBSTRING "${rest}" 0 ${end} code)
    file(CONFIGURE OUTPUT ${snippets}/${name}.inc CONTENT "@code@" @ONLY)
  endwhile()
endforeach()

add_executable(docs_tests docs/on_cpu.cpp)
target_include_directories(docs_tests PRIVATE ${snippets})
target_compile_options(docs_tests PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-O0>)
target_link_libraries(docs_tests PRIVATE test_main)
add_test(NAME docs.cpu COMMAND docs_tests)
