include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_DATADIR}/spvox)
write_basic_package_version_file(spvoxConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

install(TARGETS spvox EXPORT spvoxTargets)
install(EXPORT spvoxTargets NAMESPACE spvox:: DESTINATION ${package_dir})
install(DIRECTORY include/spvox TYPE INCLUDE)
install(FILES LICENSE cmake/components.cmake cmake/spvoxConfig.cmake
  ${PROJECT_BINARY_DIR}/spvoxConfigVersion.cmake DESTINATION ${package_dir})
