routerlab_library(verify PUBLIC routerlab_runtime routerlab_fixtures PRIVATE OpenMP::OpenMP_CXX ZLIB::ZLIB)
