# shellcheck shell=bash
# Configures and builds in $ROUTERLAB_BUILD. All that it prints goes to stderr, since stdout is for results.

# Exported, so that a wheel built by the tests shares the cache. The base hides where the unity sources were generated.
use_ccache() { export CMAKE_{C,CXX,CUDA}_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$ROUTERLAB_BUILD; }
if has_command ccache; then use_ccache; fi

# configure [CMAKE_OPTION...]; CMAKE_ARGS holds more of them, as it does for pip.
# shellcheck disable=SC2120 # the options are optional
configure() {
  local options
  read -ra options <<<"${CMAKE_ARGS:-}"
  [[ -f $ROUTERLAB_BUILD/CMakeCache.txt ]] || options+=(-G Ninja)
  cmake -S "${repository:?}" -B "$ROUTERLAB_BUILD" "${options[@]}" "$@" >&2
}

# build [TARGET...]; all of them by default.
# shellcheck disable=SC2120 # the targets are optional
build() { cmake --build "$ROUTERLAB_BUILD" ${1:+--target} "$@" >&2; }
