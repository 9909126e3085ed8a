# What `cmake --install` puts in place. Every path is relative, so an installation can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME tenter)
set(PACKAGE_FOLDER ${CMAKE_INSTALL_LIBDIR}/cmake/tenter)

# Nothing public is ever taken away, so the soname stays.
set_target_properties(tenter_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0 EXPORT_NAME tenter)
set_target_properties(tenter_static PROPERTIES EXPORT_NAME static)
install(TARGETS tenter)
install(TARGETS tenter_shared tenter_static EXPORT tenter INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/tenter TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

install(EXPORT tenter NAMESPACE tenter:: FILE tenter-targets.cmake DESTINATION ${PACKAGE_FOLDER})
write_basic_package_version_file(tenter-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/tenter-config.cmake ${PROJECT_BINARY_DIR}/tenter-config-version.cmake
        DESTINATION ${PACKAGE_FOLDER})

file(RELATIVE_PATH LIBRARY_TO_HEADERS ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tenter.pc.in tenter.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tenter.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The manual's commands and options are the command's own help.
if(NOT CMAKE_CROSSCOMPILING AND NOT TENTER_SANITIZE)
  add_custom_command(
    OUTPUT tenter.1
    COMMAND ${CMAKE_COMMAND} -DTENTER=$<TARGET_FILE:tenter> -DVERSION=${PROJECT_VERSION}
            -P ${PROJECT_SOURCE_DIR}/cmake/manual.cmake
    DEPENDS tenter cmake/manual.cmake cmake/tenter.1.in
    VERBATIM)
  add_custom_target(manual ALL DEPENDS tenter.1)
  install(FILES ${PROJECT_BINARY_DIR}/tenter.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()
