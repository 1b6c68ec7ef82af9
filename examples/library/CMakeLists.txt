# A project of its own, which needs only an installed routerlab:
#
#   cmake -S examples/library -B /tmp/example -DCMAKE_PREFIX_PATH=PREFIX && cmake --build /tmp/example
cmake_minimum_required(VERSION 3.25)
project(route_tokens LANGUAGES C)

find_package(routerlab 0.1 REQUIRED)
add_executable(route_tokens route_tokens.c)
target_link_libraries(route_tokens PRIVATE routerlab::route)
add_executable(align_ids align_ids.c)
target_link_libraries(align_ids PRIVATE routerlab::route)

if(routerlab_HAS_CUDA)
  find_package(CUDAToolkit REQUIRED)
  target_compile_definitions(route_tokens PRIVATE WITH_CUDA)
  target_link_libraries(route_tokens PRIVATE CUDA::cudart)
endif()
