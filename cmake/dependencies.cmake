# What the examples, tests and benchmarks use: the installed package if there is one, or else a
# download. The library itself needs none of it.

include(FetchContent)

set(DOCTEST_NO_INSTALL ON)
set(BENCHMARK_ENABLE_TESTING OFF)
set(BENCHMARK_ENABLE_INSTALL OFF)
set(BENCHMARK_ENABLE_WERROR OFF)

function(spvox_require package repository tag)
  FetchContent_Declare(${package}
    GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag} GIT_SHALLOW ON
    FIND_PACKAGE_ARGS CONFIG)
  set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
  FetchContent_MakeAvailable(${package})
endfunction()

if(SPVOX_BUILD_EXAMPLES OR SPVOX_BUILD_TESTS OR SPVOX_BUILD_BENCHMARKS)
  spvox_require(nlohmann_json nlohmann/json v3.11.3)
endif()
if(SPVOX_BUILD_TESTS)
  spvox_require(doctest doctest/doctest v2.4.12)
endif()
if(SPVOX_BUILD_BENCHMARKS)
  spvox_require(benchmark google/benchmark v1.9.1)
endif()
