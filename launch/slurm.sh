#!/usr/bin/env bash
# Trains on several nodes, with a process for each GPU. NOT RUN ON A SLURM CLUSTER YET.
# Usage: sbatch launch/slurm.sh --config NAME --workdir DIR --config.data.root=DIR ...
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=TERM@120
set -euo pipefail

# A folder that every node sees, so that the data is prepared once.
export ACOUSTIC_JAX_CACHE=${ACOUSTIC_JAX_CACHE:-$SLURM_SUBMIT_DIR/runs/cache}

# SIGTERM, two minutes before the time limit, saves the step. Submit again to resume.
# From Slurm 22.05, srun does not inherit the cores. JAX gives each task one GPU of its node.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" acoustic-jax train --distributed "$@"
