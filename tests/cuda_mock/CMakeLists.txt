# The mock's libraries land in this folder of the build. They switch stacks by hand, which
# sanitizers cannot follow, so they have their own plain copy of the few sources that they share.
add_compile_options(-fno-sanitize=all)
add_link_options(-fno-sanitize=all)
include_directories(.. ../../include ../../src)

set(SHARED_SOURCES base/arena.c base/error.c base/text.c runtime/host.c runtime/programs.c
    runtime/cpu/compiler.c runtime/cpu/loader.c)
list(TRANSFORM SHARED_SOURCES PREPEND ../../src/)
add_library(cuda_mock_base STATIC ${SHARED_SOURCES})
target_link_libraries(cuda_mock_base PUBLIC ${SYSTEM_LIBRARIES})

add_library(mock_driver SHARED blocks.c driver.c nccl.c streams.c)
target_link_libraries(mock_driver PRIVATE cuda_mock_base)
set_target_properties(mock_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

# The driver is NCCL too. That name has a folder of its own, or PyTorch would load it.
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/nccl)
file(CREATE_LINK ../libcuda.so.1 ${CMAKE_CURRENT_BINARY_DIR}/nccl/libnccl.so.2 SYMBOLIC)

add_library(mock_nvrtc SHARED nvrtc.c)
target_link_libraries(mock_nvrtc PRIVATE cuda_mock_base)
set_target_properties(mock_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 13)
target_compile_options(mock_nvrtc PRIVATE -Wno-missing-prototypes)
target_compile_definitions(mock_nvrtc PRIVATE CXX_PATH="${MOCK_CXX}"
    SHIM_PATH="${CMAKE_CURRENT_SOURCE_DIR}/shim.h" DRIVER_PATH="$<TARGET_FILE:mock_driver>")
add_dependencies(mock_nvrtc mock_driver)

# The cache knows a compiler by its file's time, so a change to the shim must rebuild the library.
set_source_files_properties(nvrtc.c PROPERTIES OBJECT_DEPENDS
    "${CMAKE_CURRENT_SOURCE_DIR}/shim.h;${CMAKE_CURRENT_SOURCE_DIR}/instructions.h")
