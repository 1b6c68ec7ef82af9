routerlab_library(cli PUBLIC routerlab_verify routerlab_profile routerlab_reports CLI11::CLI11)

# commands/router_verify.cpp becomes router-verify.
file(GLOB mains CONFIGURE_DEPENDS commands/*.cpp)
foreach(main ${mains})
  get_filename_component(command ${main} NAME_WE)
  string(REPLACE _ - command ${command})
  add_executable(${command} ${main})
  target_link_libraries(${command} PRIVATE routerlab_cli)
  list(APPEND commands ${command})
endforeach()
set(ROUTERLAB_COMMANDS ${commands} PARENT_SCOPE)
