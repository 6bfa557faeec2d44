# An overlay port: it installs the checkout that it lies in.
get_filename_component(SOURCE_PATH "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

vcpkg_check_features(OUT_FEATURE_OPTIONS options FEATURES compiled SPVOX_BUILD_COMPILED cuda SPVOX_REQUIRE_CUDA
  cuda SPVOX_WITH_CUDA)
if(NOT SPVOX_BUILD_COMPILED)
  set(VCPKG_BUILD_TYPE release)  # headers only
endif()

vcpkg_cmake_configure(SOURCE_PATH "${SOURCE_PATH}" OPTIONS -DSPVOX_DEVELOP=OFF ${options})
vcpkg_cmake_install()
if(SPVOX_BUILD_COMPILED)
  vcpkg_cmake_config_fixup()
  file(REMOVE_RECURSE "${CURRENT_PACKAGES_DIR}/debug/include" "${CURRENT_PACKAGES_DIR}/debug/share")
endif()

vcpkg_install_copyright(FILE_LIST "${SOURCE_PATH}/LICENSE")
file(INSTALL "${CMAKE_CURRENT_LIST_DIR}/usage" DESTINATION "${CURRENT_PACKAGES_DIR}/share/${PORT}")
