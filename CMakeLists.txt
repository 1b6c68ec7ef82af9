cmake_minimum_required(VERSION 3.25)
project(routerlab VERSION 0.1.0 LANGUAGES C CXX)

include(cmake/Settings.cmake)
include(cmake/Cuda.cmake)

find_package(OpenMP REQUIRED COMPONENTS CXX)
add_subdirectory(kernels)
add_subdirectory(library)
if(ROUTERLAB_LIBRARY_ONLY)
  return()
endif()

include(cmake/Dependencies.cmake)
foreach(folder core fixtures runtime verify profile reports stages cli)
  add_subdirectory(${folder})
endforeach()
include(cmake/Install.cmake)

if(ROUTERLAB_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
include(cmake/CompileTime.cmake)
