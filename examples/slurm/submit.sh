#!/usr/bin/env bash
# Usage: submit.sh SHARDS FOLDER [FLAGS OF router-verify]...
# Submits an array job that verifies the shards, and a job that merges them into FOLDER/report.md and results.json.
# The routerlab commands must be on PATH, and FOLDER on storage that every node sees. sbatch reads its own variables,
# such as SBATCH_PARTITION, SBATCH_ACCOUNT and SBATCH_TIMELIMIT. GPUS=1 gives each shard a GPU.
set -euo pipefail

if (($# < 2)) || [[ ! $1 =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: $0 SHARDS FOLDER [FLAGS OF router-verify]..." >&2
  exit 2
fi
shards=$1
folder=$2
shift 2
here=$(dirname "$0")

# An earlier audit's file could stand in for a shard that fails in this one.
if compgen -G "$folder/shard-*.json" >/dev/null; then
  echo "error: $folder holds the shards of an earlier audit: choose another folder" >&2
  exit 2
fi
mkdir -p "$folder"

array=$(sbatch --parsable --array="1-$shards" --output="$folder/shard-%a.log" ${GPUS:+"--gres=gpu:$GPUS"} \
  "$here/verify_shard.sbatch" "$shards" "$folder" "$@")
array=${array%%;*}

# afterany, and not afterok: a shard that finds a fault exits with 1, and the merge names a shard that died.
merge=$(sbatch --parsable --dependency="afterany:$array" --output="$folder/merge.log" "$here/merge.sbatch" "$folder")
echo "Submitted $shards shards as job $array, and their merge as job ${merge%%;*}. It will write $folder/report.md."
