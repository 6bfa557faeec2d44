add_executable(quickstart quickstart.cpp)
target_link_libraries(quickstart PRIVATE spvox::spvox)

add_executable(backbone backbone/main.cpp)
target_link_libraries(backbone PRIVATE spvox::spvox nlohmann_json::nlohmann_json)

if(SPVOX_HAS_CUDA)
  add_executable(quickstart_cuda quickstart.cu)
  target_link_libraries(quickstart_cuda PRIVATE spvox::spvox)

  target_sources(backbone PRIVATE backbone/cuda.cu)
  target_compile_definitions(backbone PRIVATE BACKBONE_HAS_CUDA)
endif()
