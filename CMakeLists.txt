cmake_minimum_required(VERSION 3.18)
project(tenter VERSION 0.1.0 LANGUAGES C)

option(TENTER_TESTS "Build the C tests (needs cmocka)" OFF)
option(TENTER_WERROR "Treat warnings as errors" OFF)
set(TENTER_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE TENTER_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wvla -Wmissing-prototypes $<$<BOOL:${TENTER_WERROR}>:-Werror>)
if(TENTER_SANITIZE)
  add_compile_options(-fsanitize=${TENTER_SANITIZE} -fno-sanitize-recover=all -g)
  add_link_options(-fsanitize=${TENTER_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_path(XXHASH_INCLUDE xxhash.h)
find_path(JANSSON_INCLUDE jansson.h) # the library itself is opened at run time
set(SYSTEM_LIBRARIES Threads::Threads ${CMAKE_DL_LIBS} m)
# pip's users may be unable to add headers, but xxHash's library comes with most distributions.
if(SKBUILD AND NOT (XXHASH_INCLUDE AND JANSSON_INCLUDE))
  find_library(XXHASH_LIBRARY NAMES libxxhash.so.0)
endif()
if(XXHASH_LIBRARY)
  set(XXHASH_INCLUDE python/declarations)
  set(JANSSON_INCLUDE python/declarations)
  list(APPEND SYSTEM_LIBRARIES ${XXHASH_LIBRARY})
elseif(NOT XXHASH_INCLUDE OR NOT JANSSON_INCLUDE)
  message(FATAL_ERROR "Tenter needs the headers of xxHash and Jansson. On Debian and Ubuntu:\n"
                      "  apt install libxxhash-dev libjansson-dev")
endif()

file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS src/*.c)
add_library(tenter_objects OBJECT ${SOURCES})
target_include_directories(tenter_objects PUBLIC include src PRIVATE ${XXHASH_INCLUDE} ${JANSSON_INCLUDE})
target_link_libraries(tenter_objects PUBLIC ${SYSTEM_LIBRARIES})

# Exports carry these files, whose text the assembler puts into the library.
file(GLOB CARRIED CONFIGURE_DEPENDS src/export/carried/* src/base/integer.h src/runtime/processors.*
     src/runtime/cpu/pool.* src/runtime/cuda/api.h)
set_source_files_properties(src/export/carry.c PROPERTIES OBJECT_DEPENDS "${CARRIED}"
                            COMPILE_DEFINITIONS "SOURCE_FOLDER=\"${PROJECT_SOURCE_DIR}/src/\"")

# And so it does with those of the HTML report.
file(GLOB PAGE CONFIGURE_DEPENDS src/inspect/page/*)
set_source_files_properties(src/inspect/page.c PROPERTIES OBJECT_DEPENDS "${PAGE}"
                            COMPILE_DEFINITIONS "PAGE_FOLDER=\"${PROJECT_SOURCE_DIR}/src/inspect/page/\"")

add_library(tenter_shared SHARED $<TARGET_OBJECTS:tenter_objects>)
target_include_directories(tenter_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(tenter_shared PRIVATE ${SYSTEM_LIBRARIES})

# The archive holds one object whose internal names are local, so that none can meet a user's.
add_custom_command(
  OUTPUT tenter.o
  COMMAND ${CMAKE_LINKER} -r -o tenter.o $<TARGET_OBJECTS:tenter_objects>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden tenter.o
  DEPENDS tenter_objects $<TARGET_OBJECTS:tenter_objects>
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(tenter_static STATIC ${CMAKE_CURRENT_BINARY_DIR}/tenter.o)
target_include_directories(tenter_static PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(tenter_static PUBLIC ${SYSTEM_LIBRARIES})
set_target_properties(tenter_shared tenter_static PROPERTIES OUTPUT_NAME tenter LINKER_LANGUAGE C)

file(GLOB CLI CONFIGURE_DEPENDS cli/*.c)
add_executable(tenter ${CLI})
target_link_libraries(tenter PRIVATE tenter_static)

# pip sets SKBUILD, and wants only the package and the command. Python cannot load a sanitized module.
if(SKBUILD)
  find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
  if(NOT Python_FOUND)
    message(FATAL_ERROR "Tenter needs the headers of this Python. On Debian and Ubuntu:\n"
                        "  apt install python3-dev")
  endif()
  add_subdirectory(python)
  install(TARGETS tenter DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
elseif(NOT TENTER_SANITIZE)
  find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
  if(Python_FOUND)
    add_subdirectory(python)
  else()
    message(STATUS "No headers of Python 3.11 or later, so the Python package is left out")
  endif()
endif()

include(cmake/install.cmake)

find_package(ZLIB REQUIRED)
file(GLOB EXAMPLES CONFIGURE_DEPENDS examples/*.c)

# The examples about pictures share code that needs stb, and are left out without it.
set(VISION_EXAMPLES classify cifar10 gan train_classifier)
find_path(STB_INCLUDE stb/stb_image.h)
find_library(STB_LIBRARY NAMES libstb.a stb)
find_library(JANSSON_LIBRARY jansson)
if(STB_INCLUDE AND STB_LIBRARY AND JANSSON_LIBRARY)
  file(GLOB VISION CONFIGURE_DEPENDS examples/vision/*.c)
  add_library(vision STATIC ${VISION})
  target_include_directories(vision SYSTEM PUBLIC ${STB_INCLUDE} ${JANSSON_INCLUDE})
  target_link_libraries(vision PUBLIC tenter_shared ${STB_LIBRARY} ${JANSSON_LIBRARY} ZLIB::ZLIB m)
else()
  message(STATUS "No stb (libstb-dev), so the examples about pictures are left out")
endif()

foreach(source ${EXAMPLES})
  get_filename_component(name ${source} NAME_WE)
  if(name IN_LIST VISION_EXAMPLES AND NOT TARGET vision)
    continue()
  endif()
  add_executable(${name} ${source})
  if(name IN_LIST VISION_EXAMPLES)
    target_link_libraries(${name} PRIVATE vision)
  endif()
  target_link_libraries(${name} PRIVATE tenter_shared m)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY examples BUILD_RPATH_USE_ORIGIN ON)
endforeach()
target_link_libraries(fashion_mnist PRIVATE ZLIB::ZLIB)

if(TENTER_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
