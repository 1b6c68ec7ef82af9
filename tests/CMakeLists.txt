add_subdirectory(gallery)

find_package(Catch2 REQUIRED)

# Catch2's macros are slow to optimise, and the heavy work is in the libraries.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Og>)

add_library(routerlab_test_runner STATIC cpp/runner.cpp)
target_compile_options(routerlab_test_runner PRIVATE -O0)
target_link_libraries(routerlab_test_runner PUBLIC Catch2::Catch2 routerlab_core)

file(GLOB sources CONFIGURE_DEPENDS cpp/test_*.cpp)
add_executable(routerlab-tests cpp/main.cpp ${sources})
target_link_libraries(routerlab-tests PRIVATE routerlab_test_runner routerlab_stages)
target_compile_definitions(routerlab-tests PRIVATE ROUTERLAB_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_test(NAME cpu COMMAND routerlab-tests)

if(ROUTERLAB_HAS_CUDA)
  set(skip_code 77)
  file(GLOB sources CONFIGURE_DEPENDS gpu/*.cpp gpu/*.cu)
  add_executable(routerlab-gpu-tests ${sources})
  target_link_libraries(routerlab-gpu-tests PRIVATE routerlab_test_runner routerlab_stages routerlab_route)
  target_compile_definitions(routerlab-gpu-tests PRIVATE ROUTERLAB_SKIP_CODE=${skip_code})
  add_test(NAME gpu COMMAND routerlab-gpu-tests)
  add_test(NAME gpu-lost-fused COMMAND routerlab-gpu-tests [lost-fused])
  add_test(NAME gpu-lost-relay COMMAND routerlab-gpu-tests [lost-relay])
  set_tests_properties(gpu gpu-lost-fused gpu-lost-relay PROPERTIES SKIP_RETURN_CODE ${skip_code} LABELS gpu RUN_SERIAL ON)
  set_tests_properties(gpu gpu-lost-fused gpu-lost-relay PROPERTIES TIMEOUT 300)
endif()
