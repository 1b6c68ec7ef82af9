# The commands' side, which never touches CUDA. stages/ links worker/ and plugins/ with every stage's tiers.
routerlab_library(runtime FOLDERS protocol client PUBLIC routerlab_core)
target_include_directories(routerlab_runtime PUBLIC include)
