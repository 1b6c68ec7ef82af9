#!/usr/bin/env bash
#SBATCH --job-name=router-merge
#SBATCH --mem=2G
#SBATCH --time=00:10:00
# Usage: sbatch merge.sbatch FOLDER
# Its exit code is the audit's.
set -euo pipefail
folder=$1

exec router-report merge "$folder"/shard-*.json --json "$folder/results.json" --markdown "$folder/report.md"
