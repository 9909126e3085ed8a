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

# add_mock_test(NAME [VARIABLE=VALUE]...) runs that program once more, as NAME_on_mock, with the CUDA
# mock as its device.
find_program(MOCK_CXX g++)
if(MOCK_CXX)
  add_subdirectory(cuda_mock)
else()
  message(STATUS "No g++, so the tests on the CUDA mock are left out")
endif()
function(add_mock_test name)
  if(MOCK_CXX)
    add_dependencies(${name} mock_nvrtc)
    add_test(NAME ${name}_on_mock COMMAND ${name})
    set_tests_properties(${name}_on_mock PROPERTIES ENVIRONMENT
        "TENTER_DEVICE=cuda;CUDA_VISIBLE_DEVICES=0;LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/cuda_mock;${ARGN}")
  endif()
endfunction()

add_mock_test(runtime_drivers)
add_mock_test(runtime_cuda)
add_mock_test(gpu_plans CUDA_MOCK_ARCH=sm_90)
add_mock_test(compile_random_graphs CUDA_MOCK_ARCH=sm_90 TENTER_PRECISION=bf16 TEST_SEED_COUNT=48)
add_mock_test(eval_jit)
add_mock_test(eval_in_place)
add_mock_test(eval_tensors)
add_mock_test(api_random)
add_mock_test(api_errors)
add_mock_test(export_jit)

# add_device_test(NAME DEVICE [VARIABLE=VALUE]...) does the same on another device, as NAME_on_DEVICE.
function(add_device_test name device)
  add_test(NAME ${name}_on_${device} COMMAND ${name})
  set_tests_properties(${name}_on_${device} PROPERTIES ENVIRONMENT "TENTER_DEVICE=${device};${ARGN}")
endfunction()

add_device_test(runtime_drivers llvm)
add_device_test(compile_random_graphs llvm TEST_SEED_COUNT=16)
