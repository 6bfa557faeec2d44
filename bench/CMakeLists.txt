# The scene, the seeded weights and the stopwatches are the examples'.
include_directories(${PROJECT_SOURCE_DIR}/examples)

add_executable(spvox_bench main.cpp)
target_link_libraries(spvox_bench PRIVATE spvox::spvox benchmark::benchmark)
if(SPVOX_HAS_CUDA)
  target_sources(spvox_bench PRIVATE cuda.cu)
  target_link_libraries(spvox_bench PRIVATE spvox::cuda)
  target_compile_definitions(spvox_bench PRIVATE BENCH_HAS_CUDA)
endif()

if(SPVOX_BUILD_COMPILED)
  add_executable(spvox_worker peer/main.cpp)
  target_link_libraries(spvox_worker PRIVATE spvox::compiled spvox::safetensors)
endif()
if(SPVOX_BUILD_COMPILED AND SPVOX_HAS_CUDA)
  add_executable(spvox_work work.cpp)
  target_link_libraries(spvox_work PRIVATE spvox::compiled)
endif()
