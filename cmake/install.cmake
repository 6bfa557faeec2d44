include(CMakePackageConfigHelpers)

# Headers alone serve any architecture.
set(package_dir ${CMAKE_INSTALL_DATADIR}/spvox)
set(portability ARCH_INDEPENDENT)
install(TARGETS spvox EXPORT spvoxTargets)
if(SPVOX_BUILD_COMPILED)
  set(portability "")
  set(SPVOX_COMPILED_CUDA ${SPVOX_HAS_CUDA})
  install(TARGETS spvox_compiled EXPORT spvoxCompiledTargets)
  install(EXPORT spvoxCompiledTargets NAMESPACE spvox:: DESTINATION ${package_dir})
endif()
if(SPVOX_BUILD_C)
  install(TARGETS spvox_c EXPORT spvoxTargets)
endif()
write_basic_package_version_file(spvoxConfigVersion.cmake COMPATIBILITY AnyNewerVersion ${portability})
configure_file(cmake/spvoxConfig.cmake.in spvoxConfig.cmake @ONLY)

install(EXPORT spvoxTargets NAMESPACE spvox:: DESTINATION ${package_dir})
install(DIRECTORY include/spvox TYPE INCLUDE)
install(FILES LICENSE cmake/components.cmake ${PROJECT_BINARY_DIR}/spvoxConfig.cmake
  ${PROJECT_BINARY_DIR}/spvoxConfigVersion.cmake DESTINATION ${package_dir})
