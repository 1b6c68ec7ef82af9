routerlab_library(core PUBLIC fmt::fmt nlohmann_json::nlohmann_json)
target_compile_definitions(routerlab_core PUBLIC ROUTERLAB_VERSION="${PROJECT_VERSION}")
