# shellcheck shell=bash
# What every script starts with: strict mode, the repository's folders, and messages.
set -euo pipefail

repository=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
export ROUTERLAB_BUILD
ROUTERLAB_BUILD=$(realpath -m "${ROUTERLAB_BUILD:-$repository/build}")

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

# Exit code 3, as for the commands: this machine cannot do what was asked.
cannot() {
  say "$*"
  exit 3
}

has_command() { command -v "$1" >/dev/null; }
has_gpu() { [[ $(nvidia-smi -L 2>/dev/null) == *"GPU "[0-9]* ]]; }

# Prints the script's opening comment and exits, if the first argument asks for help.
offer_help() {
  [[ ${1:-} == -h || ${1:-} == --help ]] || return 0
  sed -n '2,/^[^#]/s/^# \?//p' "$0"
  exit 0
}
