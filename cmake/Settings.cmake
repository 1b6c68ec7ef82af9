# Options, compiler flags, and the layout of the build tree.
option(ROUTERLAB_TESTS "Build the tests" OFF)
option(ROUTERLAB_LIBRARY_ONLY "Build only the kernel library, which needs no other package" OFF)
option(ROUTERLAB_UNITY "Compile each folder's C++ files as one" ON)
option(ROUTERLAB_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${ROUTERLAB_WERROR})

# Without contraction, the same source gives the same bits on every CPU and GPU.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers;-ffp-contract=off>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-fmad=false;-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers>")

# g++ takes a .cpp file that a unity build includes for a header.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict>) # false alarms inside std::string
endif()

# The commands find the worker, the Python package and the fixture relative to bin/, here as when installed.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/routerlab)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# The .cpp files in and below these folders. Those in a gpu/ folder need CUDA, and no_gpu/ stands in for them.
function(routerlab_sources variable)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  if(ROUTERLAB_HAS_CUDA)
    list(TRANSFORM ARGN APPEND /*.cu OUTPUT_VARIABLE more)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${patterns} ${more})
    list(FILTER sources EXCLUDE REGEX /no_gpu/)
  else()
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${patterns})
    list(FILTER sources EXCLUDE REGEX /gpu/)
  endif()
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# routerlab_library(NAME [FOLDERS folder...] [EXCEPT regex] [PUBLIC library...] [PRIVATE library...]): a static library
# of the calling folder, or of those folders in it.
function(routerlab_library name)
  cmake_parse_arguments(PARSE_ARGV 1 given "" EXCEPT "FOLDERS;PUBLIC;PRIVATE")
  if(NOT given_FOLDERS)
    set(given_FOLDERS ${CMAKE_CURRENT_SOURCE_DIR})
  endif()
  routerlab_sources(sources ${given_FOLDERS})
  if(given_EXCEPT)
    list(FILTER sources EXCLUDE REGEX "${given_EXCEPT}")
  endif()
  add_library(routerlab_${name} STATIC ${sources})
  target_include_directories(routerlab_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(routerlab_${name} PUBLIC ${given_PUBLIC} PRIVATE ${given_PRIVATE})
endfunction()
