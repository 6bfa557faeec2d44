# The scene, the seeded weights and the stopwatches are the examples'.
include_directories(${PROJECT_SOURCE_DIR}/examples)

add_executable(spvox_bench cpp/main.cpp)
target_link_libraries(spvox_bench PRIVATE spvox::spvox benchmark::benchmark)
if(SPVOX_HAS_CUDA)
  target_sources(spvox_bench PRIVATE cpp/cuda.cu)
  target_link_libraries(spvox_bench PRIVATE spvox::cuda)
  target_compile_definitions(spvox_bench PRIVATE BENCH_HAS_CUDA)
endif()

if(SPVOX_BUILD_COMPILED)
  add_executable(spvox_worker peers/worker.cpp)
  target_link_libraries(spvox_worker PRIVATE spvox::compiled spvox::safetensors)
endif()
if(SPVOX_BUILD_COMPILED AND SPVOX_HAS_CUDA)
  add_executable(spvox_work cpp/work.cpp)
  target_link_libraries(spvox_work PRIVATE spvox::compiled)
  add_executable(spvox_tune cpp/tune.cpp)
  target_link_libraries(spvox_tune PRIVATE spvox::compiled)
endif()

add_executable(train_steps peers/train_steps.cpp)
target_link_libraries(train_steps PRIVATE spvox::safetensors)
