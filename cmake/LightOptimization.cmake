# Options, messages and reports spend their time in the compiler, not in a run. Tokens pass through the other targets.
foreach(target routerlab_cli routerlab_reports routerlab_runtime routerlab_profile ${ROUTERLAB_COMMANDS})
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()
