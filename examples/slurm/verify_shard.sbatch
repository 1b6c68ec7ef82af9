#!/usr/bin/env bash
#SBATCH --job-name=router-verify
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=01:00:00
# Usage: sbatch --array=1-SHARDS verify_shard.sbatch SHARDS FOLDER [FLAGS OF router-verify]...
# SHARDS is an argument, and not the array's size, so that --array=3 runs one shard again.
set -euo pipefail
shards=$1
folder=$2
shift 2

export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
exec router-verify "$@" --shard "$SLURM_ARRAY_TASK_ID/$shards" --json "$folder/shard-$SLURM_ARRAY_TASK_ID.json"
