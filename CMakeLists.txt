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
find_path(XXHASH_INCLUDE xxhash.h REQUIRED)
find_path(JANSSON_INCLUDE jansson.h REQUIRED) # the library itself is opened at run time
find_package(ZLIB REQUIRED)
set(SYSTEM_LIBRARIES Threads::Threads ${CMAKE_DL_LIBS} m)

file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS src/*.c)
add_library(tenter_objects OBJECT ${SOURCES})
target_include_directories(tenter_objects PUBLIC include src PRIVATE ${XXHASH_INCLUDE} ${JANSSON_INCLUDE})
target_link_libraries(tenter_objects PUBLIC ${SYSTEM_LIBRARIES})

add_library(tenter_shared SHARED $<TARGET_OBJECTS:tenter_objects>)
target_include_directories(tenter_shared PUBLIC include)
target_link_libraries(tenter_shared PRIVATE ${SYSTEM_LIBRARIES})

# The archive holds one object whose internal names are local, so that none can meet a user's.
add_custom_command(
  OUTPUT tenter.o
  COMMAND ${CMAKE_LINKER} -r -o tenter.o $<TARGET_OBJECTS:tenter_objects>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden tenter.o
  DEPENDS tenter_objects $<TARGET_OBJECTS:tenter_objects>
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(tenter_static STATIC ${CMAKE_CURRENT_BINARY_DIR}/tenter.o)
target_include_directories(tenter_static PUBLIC include)
target_link_libraries(tenter_static PUBLIC ${SYSTEM_LIBRARIES})
set_target_properties(tenter_shared tenter_static PROPERTIES OUTPUT_NAME tenter LINKER_LANGUAGE C)

file(GLOB CLI CONFIGURE_DEPENDS cli/*.c)
add_executable(tenter ${CLI})
target_link_libraries(tenter PRIVATE tenter_static)

file(GLOB EXAMPLES CONFIGURE_DEPENDS examples/*.c)
foreach(source ${EXAMPLES})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tenter_shared m)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY examples BUILD_RPATH_USE_ORIGIN ON)
endforeach()
target_link_libraries(fashion_mnist PRIVATE ZLIB::ZLIB)

if(TENTER_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
