# shellcheck shell=bash
# What the scripts that write reports share.

# choose_report_folder [FOLDER]: sets $folder, and refuses to put another GPU's figures in reports/h100.
choose_report_folder() {
  local gpu
  folder=$(realpath -m "${1:-${repository:?}/reports/h100}")
  gpu=$(nvidia-smi --query-gpu=name --format=csv,noheader 2>/dev/null) || cannot "this needs an NVIDIA GPU, and finds none"
  if [[ $folder == "$repository/reports/h100" ]] && grep -qv H100 <<<"$gpu"; then
    cannot "reports/h100 is for an H100, and this is: $gpu. Name another folder"
  fi
}

# start_report NAME [FOLDER]: builds, puts the commands on PATH, and enters an empty working folder, $work.
start_report() {
  choose_report_folder "$2"
  install_packages "${build_packages[@]:?}"
  configure
  build
  work=$ROUTERLAB_BUILD/report-$1
  rm -rf "$work"
  mkdir -p "$work" "$folder"
  cd "$work" || exit
  PATH=$ROUTERLAB_BUILD/bin:$PATH
  # Importing SGLang moves these caches unless they are set, and what one process compiled would be lost to the next.
  export FLASHINFER_WORKSPACE_BASE=${FLASHINFER_WORKSPACE_BASE:-$HOME}
  export TRITON_CACHE_DIR=${TRITON_CACHE_DIR:-$HOME/.triton/cache}
}

# give_up LOG: shows the output of the command that failed.
give_up() {
  cat "$1"
  say "that failed, so nothing was written"
  exit 1
}

# publish PAGE...: each replaces its namesake in $folder at once.
publish() {
  local page
  for page; do
    cp "$page" "$folder/.${page##*/}.partial"
    mv "$folder/.${page##*/}.partial" "$folder/${page##*/}"
  done
  say "wrote $folder, after $SECONDS s"
}
