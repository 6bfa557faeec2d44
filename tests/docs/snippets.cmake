# Writes the C++ in the docs to the folder `snippets`.
# A block opens with "```cpp NAME" and becomes the file NAME.inc, which on_cpu.cpp or on_gpu.cu
# must include.

cmake_policy(VERSION 3.24)
set(checkout ${CMAKE_CURRENT_LIST_DIR}/../..)
file(GLOB pages ${checkout}/README.md ${checkout}/docs/*.md)
file(GLOB users ${CMAKE_CURRENT_LIST_DIR}/on_*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages} ${users})

set(included "")
foreach(user IN LISTS users)
  file(READ ${user} text)
  string(APPEND included "${text}")
endforeach()

foreach(page IN LISTS pages)
  file(READ ${page} rest)
  while(rest MATCHES "```cpp ?([a-z0-9_]*)\n(.*)")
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
