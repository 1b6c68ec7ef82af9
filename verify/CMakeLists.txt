routerlab_library(verify PUBLIC routerlab_runtime routerlab_fixtures PRIVATE Eigen3::Eigen OpenMP::OpenMP_CXX ZLIB::ZLIB)
