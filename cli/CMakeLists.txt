routerlab_library(cli EXCEPT "/router_[a-z]+\\.cpp$" PUBLIC routerlab_stages CLI11::CLI11)

foreach(command verify profile fixture report)
  add_executable(router-${command} ${command}/router_${command}.cpp)
  target_link_libraries(router-${command} PRIVATE routerlab_cli)
  list(APPEND commands router-${command})
endforeach()
set(ROUTERLAB_COMMANDS ${commands} PARENT_SCOPE)
