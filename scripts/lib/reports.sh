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
