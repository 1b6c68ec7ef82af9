# The kernels behind a C interface, for other programs and for routerlab.route. It installs as the component "library".
routerlab_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
set(shared_headers ${PROJECT_SOURCE_DIR}/runtime/include)

add_library(routerlab_route SHARED ${sources})
target_link_libraries(routerlab_route PRIVATE routerlab_kernels)
target_include_directories(routerlab_route PUBLIC
  "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include;${shared_headers}>" $<INSTALL_INTERFACE:include>)
# Its copy of the CUDA runtime must not mix with its user's.
target_link_options(routerlab_route PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
# CUDA calls it back when a graph is destroyed, which may be after a dlclose.
target_link_options(routerlab_route PRIVATE LINKER:-z,nodelete)
set_target_properties(routerlab_route PROPERTIES EXPORT_NAME route)

include(CMakePackageConfigHelpers)
set(package ${CMAKE_CURRENT_BINARY_DIR}/routerlabConfig)
configure_file(routerlabConfig.cmake.in ${package}.cmake @ONLY)
write_basic_package_version_file(${package}Version.cmake COMPATIBILITY SameMinorVersion)

install(TARGETS routerlab_route EXPORT routerlabTargets DESTINATION lib/routerlab COMPONENT library)
install(FILES include/routerlab/route.h include/routerlab/align.h include/routerlab/prologue.h
  ${shared_headers}/routerlab/plugin.h
  DESTINATION include/routerlab COMPONENT library)
install(EXPORT routerlabTargets NAMESPACE routerlab:: DESTINATION lib/cmake/routerlab COMPONENT library)
install(FILES ${package}.cmake ${package}Version.cmake DESTINATION lib/cmake/routerlab COMPONENT library)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION share/routerlab COMPONENT library)
