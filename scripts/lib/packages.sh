# shellcheck shell=bash
# Installs the Debian or Ubuntu packages that are missing. A program or header counts wherever it came from.

# shellcheck disable=SC2034 # for the scripts that source this file
build_packages=(g++ cmake ninja-build libcli11-dev libeigen3-dev libfmt-dev libhdf5-dev nlohmann-json3-dev zlib1g-dev)

# Whether any of these patterns matches a header in a place where CMake looks.
has_header() {
  local prefixes prefix pattern
  IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:-}:/usr/local:/usr"
  for prefix in "${prefixes[@]}"; do
    for pattern; do
      [[ $prefix ]] && compgen -G "$prefix/include/$pattern" >/dev/null && return 0
    done
  done
  return 1
}

has_package() {
  case $1 in
    g++) has_command "${CXX:-c++}" ;;
    ninja-build) has_command ninja ;;
    libcli11-dev) has_header CLI/CLI.hpp ;;
    libeigen3-dev) has_header eigen3/Eigen/Core ;;
    libfmt-dev) has_header fmt/format.h ;;
    libhdf5-dev) has_header hdf5.h 'hdf5/*/hdf5.h' ;;
    nlohmann-json3-dev) has_header nlohmann/json.hpp ;;
    zlib1g-dev) has_header zlib.h ;;
    catch2) has_header catch2/catch.hpp catch2/catch_test_macros.hpp ;;
    python3-venv) python3 -c 'import ensurepip, venv' 2>/dev/null ;;
    *) has_command "$1" ;;
  esac
}

install_packages() {
  local package missing=()
  for package; do
    has_package "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  has_command apt-get ||
    cannot "install this system's equivalents of these Debian packages, or set CMAKE_PREFIX_PATH: ${missing[*]}"
  if (($(id -u) != 0)); then
    cannot "some packages are missing. Install them, then run this again:
  sudo sh -c 'apt-get update && apt-get install -y ${missing[*]}'"
  fi
  say "installing ${missing[*]}"
  apt-get update -qq >&2 || say "apt-get update failed; trying the package lists that are here"
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2 ||
    cannot "apt-get could not install ${missing[*]}"
}
