# What the commands need beside them: linked into the build tree, and copied by cmake --install.
set(shipped_fixture ${PROJECT_SOURCE_DIR}/fixtures/data/granite_layer3.h5)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/routerlab)
file(CREATE_LINK ${shipped_fixture} ${PROJECT_BINARY_DIR}/share/routerlab/granite_layer3.h5 SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python ${PROJECT_BINARY_DIR}/share/routerlab/python SYMBOLIC)

install(TARGETS ${ROUTERLAB_COMMANDS} RUNTIME DESTINATION bin)
install(TARGETS routerlab_worker routerlab-worker DESTINATION lib/routerlab)
install(DIRECTORY runtime/include/routerlab DESTINATION include)
install(FILES ${shipped_fixture} fixtures/data/README.md LICENSE DESTINATION share/routerlab)
if(NOT SKBUILD) # a wheel has the package already, and this tree inside it
  install(DIRECTORY python/routerlab DESTINATION share/routerlab/python PATTERN __pycache__ EXCLUDE)
endif()
