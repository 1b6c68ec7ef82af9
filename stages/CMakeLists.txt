# The commands get all of a stage but its tiers. The worker gets those, and its info.cpp.
routerlab_library(stages EXCEPT "/stages/([a-z_]+/tiers/|route/judge/simd/|worker_entry)"
  PUBLIC routerlab_verify routerlab_profile routerlab_reports routerlab_kernels PRIVATE OpenMP::OpenMP_CXX)

file(GLOB tier_folders CONFIGURE_DEPENDS */tiers)
file(GLOB infos CONFIGURE_DEPENDS */info.cpp)
routerlab_sources(sources ${PROJECT_SOURCE_DIR}/runtime/worker ${PROJECT_SOURCE_DIR}/runtime/plugins ${tier_folders})
add_library(routerlab_worker SHARED worker_entry.cpp ${infos} ${sources})
target_link_libraries(routerlab_worker PRIVATE routerlab_runtime routerlab_kernels OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
# Its copy of the CUDA runtime must not mix with torch's, or with a plug-in's.
target_link_options(routerlab_worker PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
if(ROUTERLAB_HAS_CUDA)
  target_compile_definitions(routerlab_worker PRIVATE ROUTERLAB_HAS_CUDA)
  target_link_libraries(routerlab_worker PRIVATE CUDA::cublasLt routerlab_cupti)
endif()

add_executable(routerlab-worker ../runtime/worker/main.c)
target_include_directories(routerlab-worker PRIVATE ../runtime/include ${PROJECT_SOURCE_DIR})
target_link_libraries(routerlab-worker PRIVATE routerlab_worker)
set_target_properties(routerlab-worker PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}
  INSTALL_RPATH "$ORIGIN")

# The reference's products for one vector width. They are optimised in every build type, which inlines the few
# functions of the standard library that Eigen calls: the linker could otherwise keep a wide copy for every caller.
function(add_reference_build name)
  add_library(routerlab_reference_${name} OBJECT route/judge/simd/segment_sums.cpp)
  target_include_directories(routerlab_reference_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(routerlab_reference_${name} PRIVATE Eigen3::Eigen)
  target_compile_definitions(routerlab_reference_${name} PRIVATE
    Eigen=Eigen_${name} ROUTERLAB_SUM_SEGMENTS=sum_segments_${name})
  # g++ raises false alarms inside its own AVX-512 intrinsics.
  target_compile_options(routerlab_reference_${name} PRIVATE
    -O3 ${ARGN} $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized>)
  target_sources(routerlab_stages PRIVATE $<TARGET_OBJECTS:routerlab_reference_${name}>)
endfunction()

add_reference_build(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  add_reference_build(avx2 -mavx2 -mfma)
  add_reference_build(avx512 -mavx512f -mavx512dq -mfma)
  target_compile_definitions(routerlab_stages PRIVATE ROUTERLAB_WIDE_REFERENCE)
endif()
