include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gapless)

install(TARGETS gapless EXPORT gapless-targets)
gapless_install_shared(Unspecified ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT gapless-targets NAMESPACE gapless:: DESTINATION ${package_dir})

configure_package_config_file(cmake/gapless-config.cmake.in gapless-config.cmake
  INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(gapless-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/gapless-config.cmake
              ${PROJECT_BINARY_DIR}/gapless-config-version.cmake
        DESTINATION ${package_dir})
