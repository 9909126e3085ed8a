# Each tests/FOLDER/test_NAME.c is a cmocka program, FOLDER_NAME, that sees the library's inside.
find_library(CMOCKA cmocka REQUIRED)

file(GLOB SUPPORT CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${SUPPORT} $<TARGET_OBJECTS:tenter_objects>)
target_include_directories(test_support PUBLIC . ../include ../src)
target_compile_definitions(test_support PUBLIC TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC ${SYSTEM_LIBRARIES} ${CMOCKA})

file(GLOB TESTS CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)
foreach(source ${TESTS})
  string(REGEX REPLACE "(.*)/test_(.*)\\.c" "\\1_\\2" name ${source})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
