routerlab_library(verify PUBLIC routerlab_runtime routerlab_fixtures PRIVATE OpenMP::OpenMP_CXX ZLIB::ZLIB)
file(GLOB probe_sources CONFIGURE_DEPENDS probes/*.cpp)
target_sources(routerlab_verify PRIVATE ${probe_sources})

# The reference's products for one vector width. They are optimised in every build type, which inlines the few
# functions of the standard library that Eigen calls: the linker could otherwise keep a wide copy for every caller.
function(add_reference_build name)
  add_library(routerlab_reference_${name} OBJECT simd/segment_sums.cpp)
  target_include_directories(routerlab_reference_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(routerlab_reference_${name} PRIVATE Eigen3::Eigen)
  target_compile_definitions(routerlab_reference_${name} PRIVATE
    Eigen=Eigen_${name} ROUTERLAB_SUM_SEGMENTS=sum_segments_${name})
  # g++ raises false alarms inside its own AVX-512 intrinsics.
  target_compile_options(routerlab_reference_${name} PRIVATE
    -O3 ${ARGN} $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized>)
  target_sources(routerlab_verify PRIVATE $<TARGET_OBJECTS:routerlab_reference_${name}>)
endfunction()

add_reference_build(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  add_reference_build(avx2 -mavx2 -mfma)
  add_reference_build(avx512 -mavx512f -mavx512dq -mfma)
  target_compile_definitions(routerlab_verify PRIVATE ROUTERLAB_WIDE_REFERENCE)
endif()
