# The extension module, and beside it links to the Python files, so that with this folder of the
# build on PYTHONPATH the package works as if it were installed.
set(PACKAGE ${CMAKE_CURRENT_BINARY_DIR}/tenter)
set(EXPORTS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

file(GLOB BINDING CONFIGURE_DEPENDS *.c)
add_library(tenter_python MODULE ${BINDING})
target_compile_definitions(tenter_python PRIVATE Py_LIMITED_API=0x030b0000)
target_link_libraries(tenter_python PRIVATE tenter_objects Python::Module)
target_link_options(tenter_python PRIVATE LINKER:--version-script=${EXPORTS})
set_target_properties(tenter_python PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${PACKAGE} LINK_DEPENDS ${EXPORTS})

if(SKBUILD)
  install(TARGETS tenter_python DESTINATION tenter)
  return()
endif()

file(MAKE_DIRECTORY ${PACKAGE})
file(GLOB ENTRIES CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tenter tenter/*)
list(REMOVE_ITEM ENTRIES __pycache__)
foreach(entry ${ENTRIES})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tenter/${entry} ${PACKAGE}/${entry} SYMBOLIC)
endforeach()

# The entry points of pyproject.toml, where importlib.metadata looks for them.
set(METADATA ${PACKAGE}-${PROJECT_VERSION}.dist-info)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ../pyproject.toml)
file(READ ../pyproject.toml SETTINGS)
string(REGEX MATCHALL "\\[project\\.entry-points\\.[^[]*" GROUPS "${SETTINGS}")
string(REGEX REPLACE "project\\.entry-points\\.|[\";]" "" GROUPS "${GROUPS}")
file(WRITE ${METADATA}/entry_points.txt "${GROUPS}")
file(WRITE ${METADATA}/METADATA "Metadata-Version: 2.1\nName: tenter\nVersion: ${PROJECT_VERSION}\n")
