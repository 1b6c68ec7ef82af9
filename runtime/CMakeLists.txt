# The commands' side, which never touches CUDA.
routerlab_library(runtime PUBLIC routerlab_core)
target_include_directories(routerlab_runtime PUBLIC include)

# The worker holds every tier. worker/gpu/ and worker/no_gpu/ are two implementations of worker/gpu.h.
if(ROUTERLAB_HAS_CUDA)
  file(GLOB sources CONFIGURE_DEPENDS worker/*.cpp worker/gpu/*.cpp worker/gpu/*.cu tiers/*.cpp tiers/gpu/*.cpp)
else()
  file(GLOB sources CONFIGURE_DEPENDS worker/*.cpp worker/no_gpu/*.cpp tiers/*.cpp)
endif()
add_library(routerlab_worker SHARED ${sources})
target_link_libraries(routerlab_worker PRIVATE routerlab_runtime routerlab_kernels OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
# Its copy of the CUDA runtime must not mix with torch's, or with a plug-in's.
target_link_options(routerlab_worker PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
if(ROUTERLAB_HAS_CUDA)
  target_compile_definitions(routerlab_worker PRIVATE ROUTERLAB_HAS_CUDA)
  target_link_libraries(routerlab_worker PRIVATE CUDA::cublasLt routerlab_cupti)
endif()

add_executable(routerlab-worker worker/main.c)
target_include_directories(routerlab-worker PRIVATE include ${PROJECT_SOURCE_DIR})
target_link_libraries(routerlab-worker PRIVATE routerlab_worker)
set_target_properties(routerlab-worker PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}
  INSTALL_RPATH "$ORIGIN")
