# shellcheck shell=bash
# Chooses the Python for tests and linters, and fills a virtual environment if no other will do.

# shellcheck disable=SC2034 # for the scripts that source this file
test_modules=(pytest torch transformers h5py)

# What pip calls a module, where that differs. The linters are pinned, because a new release brings new findings.
declare -A pinned=([transformers]=transformers==5.27.1 [xdist]=pytest-xdist [ruff]=ruff==0.17.8 [mypy]=mypy==2.5.0)

# missing_requirements PYTHON MODULE...: prints what pip must install, one a line.
missing_requirements() {
  local module absent
  absent=$("$1" -c 'import importlib.util as u, sys; print(*(m for m in sys.argv[1:] if not u.find_spec(m)))' "${@:2}") ||
    return
  for module in $absent; do
    echo "${pinned[$module]:-$module}"
  done
}

has_modules() {
  local missing
  missing=$(missing_requirements "$@") && [[ -z $missing ]]
}

# choose_python MODULE...: exports ROUTERLAB_PYTHON, a Python that has them all.
choose_python() {
  local missing venv=${XDG_CACHE_HOME:-$HOME/.cache}/routerlab/venv
  if [[ ${ROUTERLAB_PYTHON:-} ]]; then
    has_modules "$ROUTERLAB_PYTHON" "$@" ||
      cannot "ROUTERLAB_PYTHON is $ROUTERLAB_PYTHON, which does not run or lacks some of: $*. Install them, or unset it"
  elif has_command python3 && has_modules python3 "$@"; then
    ROUTERLAB_PYTHON=$(command -v python3)
  else
    ROUTERLAB_PYTHON=$venv/bin/python
    unset PYTHONDONTWRITEBYTECODE # or each of the tests' processes would compile torch again
    if ! has_modules "$ROUTERLAB_PYTHON" pip 2>/dev/null; then
      install_packages python3-venv
      python3 -m venv --clear "$venv"
    fi
    mapfile -t missing < <(missing_requirements "$ROUTERLAB_PYTHON" "$@" scikit_build_core xdist)
    if ((${#missing[@]})); then
      say "installing ${missing[*]} in $venv"
      # Python compiles a module when it is first imported, and most of torch and transformers never is.
      "$ROUTERLAB_PYTHON" -m pip install -q --no-compile --disable-pip-version-check "${missing[@]}" >&2 ||
        cannot "pip could not install ${missing[*]}. Set ROUTERLAB_PYTHON to a Python that has them"
    fi
  fi
  export ROUTERLAB_PYTHON
}
