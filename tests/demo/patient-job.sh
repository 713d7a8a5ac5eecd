#!/bin/sh
#SBATCH --data-class=phi --gpus=1 --output=/data/phi/slurm-%j.out
# Leaves its argument where a real job leaves patient data.
set -e
echo "$1" >"$SGUARD_SCRATCH/notes.txt"
sync "$SGUARD_SCRATCH/notes.txt"
echo "on $(hostname), in partition $SLURM_JOB_PARTITION: wrote $(cat "$SGUARD_SCRATCH/notes.txt") to $SGUARD_SCRATCH"
gpu-marker write "$1"
