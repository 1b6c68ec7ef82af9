# Sets ROUTERLAB_HAS_CUDA. Without a toolkit, everything but the GPU tiers still builds.
set(ROUTERLAB_CUDA AUTO CACHE STRING "Build the GPU tiers: AUTO, ON or OFF")
set(ROUTERLAB_CUDA_ARCHITECTURES "" CACHE STRING "Such as 90a;100. Empty: this machine's GPU, else 80 and 90a")

# From scripts/run on a machine without a GPU. It is not kept, so the folder's next configuration finds CUDA as usual.
set(can_wait ${ROUTERLAB_CUDA_CAN_WAIT})
unset(ROUTERLAB_CUDA_CAN_WAIT CACHE)

set(ROUTERLAB_HAS_CUDA OFF)
if(NOT ROUTERLAB_CUDA)
  message(STATUS "GPU tiers are left out: ROUTERLAB_CUDA is OFF")
  return()
endif()

# A folder that has been configured with CUDA has its compiler in the cache, and so stays as it is.
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  if(can_wait AND ROUTERLAB_CUDA STREQUAL "AUTO" AND NOT ROUTERLAB_CUDA_ARCHITECTURES AND NOT CUDAToolkit_ROOT)
    message(STATUS "GPU tiers are left out: nvidia-smi lists no GPU. CMAKE_ARGS=-DROUTERLAB_CUDA=ON builds them anyway")
    return()
  endif()
  find_program(ROUTERLAB_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(ROUTERLAB_NVCC)
    set(CMAKE_CUDA_COMPILER ${ROUTERLAB_NVCC} CACHE FILEPATH "")
  elseif(ROUTERLAB_CUDA STREQUAL "AUTO")
    message(STATUS "GPU tiers are left out: nvcc was not found. Install CUDA 12 or 13, or set CUDA_HOME")
    return()
  endif()
endif()

set(architectures ${ROUTERLAB_CUDA_ARCHITECTURES})
if(NOT architectures)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE found ERROR_QUIET)
  string(REGEX MATCHALL "([89]|1[0-9])\\.[0-9]\n" architectures "${found}")
  list(TRANSFORM architectures REPLACE "[.\n]" "")
  list(TRANSFORM architectures REPLACE "^90$" 90a)
  list(REMOVE_DUPLICATES architectures)
endif()
if(architectures)
  list(TRANSFORM architectures APPEND -real REGEX "^[0-9]+a?$")
else()
  set(architectures 80 90a-real) # 80 brings PTX too, which the driver compiles for newer GPUs
endif()

set(CMAKE_CUDA_ARCHITECTURES 80) # for CMake's own trial builds, which in 3.25 do not know 90a
enable_language(CUDA)
set(CMAKE_CUDA_ARCHITECTURES ${architectures})
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20) # which CMake learns only in 3.25.2
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

find_package(CUDAToolkit 12.1 REQUIRED)
set(ROUTERLAB_HAS_CUDA ON)
message(STATUS "GPU tiers: CUDA ${CUDAToolkit_VERSION} for ${architectures}")
if(ROUTERLAB_LIBRARY_ONLY)
  return()
endif()

set(cupti_hints ${CUDAToolkit_LIBRARY_DIR} ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_BIN_DIR}/../extras/CUPTI)
find_path(ROUTERLAB_CUPTI_INCLUDE cupti.h HINTS ${cupti_hints} PATH_SUFFIXES include)
find_library(ROUTERLAB_CUPTI_LIBRARY cupti HINTS ${cupti_hints} PATH_SUFFIXES lib64)
if(NOT ROUTERLAB_CUPTI_INCLUDE OR NOT ROUTERLAB_CUPTI_LIBRARY OR NOT TARGET CUDA::cublasLt)
  message(FATAL_ERROR "This CUDA toolkit lacks CUPTI or cuBLAS. Install them, or pass -DROUTERLAB_CUDA=OFF")
endif()
add_library(routerlab_cupti INTERFACE IMPORTED)
target_include_directories(routerlab_cupti INTERFACE ${ROUTERLAB_CUPTI_INCLUDE})
target_link_libraries(routerlab_cupti INTERFACE ${ROUTERLAB_CUPTI_LIBRARY})
