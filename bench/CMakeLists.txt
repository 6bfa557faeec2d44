# A CUDA file lies beside each main.cpp.
function(add_benchmark program folder)
  add_executable(${program} ${folder}/main.cpp)
  # The scene, the seeded weights and the stopwatches are the examples'.
  target_include_directories(${program} PRIVATE ${PROJECT_SOURCE_DIR}/examples)
  target_link_libraries(${program} PRIVATE spvox::spvox ${ARGN})
  if(SPVOX_HAS_CUDA)
    target_sources(${program} PRIVATE ${folder}/cuda.cu)
    target_link_libraries(${program} PRIVATE spvox::cuda)
    target_compile_definitions(${program} PRIVATE BENCH_HAS_CUDA)
  endif()
endfunction()

add_benchmark(spvox_bench . benchmark::benchmark)
add_benchmark(spvox_worker peer spvox::safetensors)
