# find_package(tenter) gives tenter::tenter, the shared library, and tenter::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/tenter-targets.cmake)
