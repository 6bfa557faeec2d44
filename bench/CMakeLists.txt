add_executable(spvox_bench main.cpp)
# The scene, the seeded weights and the stopwatches are the examples'.
target_include_directories(spvox_bench PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(spvox_bench PRIVATE spvox::spvox benchmark::benchmark)

if(SPVOX_HAS_CUDA)
  target_sources(spvox_bench PRIVATE cuda.cu)
  target_compile_definitions(spvox_bench PRIVATE BENCH_HAS_CUDA)
endif()
