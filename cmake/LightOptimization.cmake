# Options, messages and reports spend their time in the compiler, not in a run. Tokens pass through the other targets.
set(light $<$<CONFIG:Release>:-Og>)
foreach(target routerlab_cli routerlab_reports routerlab_runtime routerlab_profile ${ROUTERLAB_COMMANDS})
  target_compile_options(${target} PRIVATE ${light})
endforeach()

# The same holds for these parts of the others.
file(GLOB sources CONFIGURE_DEPENDS
  core/results/*.cpp runtime/worker/serve.cpp stages/*.cpp stages/*/info.cpp stages/*/results.cpp stages/*/setup.cpp
  stages/*/stage.cpp stages/*/report/*.cpp stages/route/recordings/*report.cpp stages/route/tuner.cpp
  verify/*/*.cpp)
list(FILTER sources EXCLUDE REGEX "/(difference|invariance_audit|trace_events)\\.cpp$")
set_source_files_properties(${sources} DIRECTORY core stages verify PROPERTIES COMPILE_OPTIONS ${light})
