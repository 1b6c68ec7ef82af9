# Links nothing of ours: it uses only the headers of core/ that stand alone.
routerlab_library(kernels PRIVATE OpenMP::OpenMP_CXX)

# The shipped tuning table is compiled in.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS tuning/h100.csv)
file(READ tuning/h100.csv table)
file(CONFIGURE OUTPUT shipped_tuning_table.inc CONTENT "R\"(@table@)\"" @ONLY)
target_include_directories(routerlab_kernels PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

if(ROUTERLAB_HAS_CUDA)
  target_link_libraries(routerlab_kernels PUBLIC CUDA::cudart_static)
endif()
