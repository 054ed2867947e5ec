#!/usr/bin/env bash
# SUGRL-batch on two machines with four GPUs each:  sbatch scripts/slurm.sbatch
# A job that is preempted or loses a rank resumes from its checkpoint when it is run again.
#SBATCH --job-name=dgl-infomax
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=02:00:00
#SBATCH --requeue

set -euo pipefail
head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

# The raw files may lie on a shared disk. Each machine converts them once into a cache on its own disk.
# srun does not always inherit --cpus-per-task, and by default it lets the job hang when one machine fails.
srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    .venv/bin/torchrun --nnodes "$SLURM_NNODES" --nproc-per-node 4 \
    --rdzv-backend c10d --rdzv-endpoint "$head_node:29500" --rdzv-id "$SLURM_JOB_ID" \
    -m dgl_infomax embed ogbn-products --method sugrl --preset paper --batch-size 4096 --device cuda \
    --cache-dir "${TMPDIR:-/tmp}/dgl-infomax" --scratch-dir "${TMPDIR:-/tmp}" --out run-ogbn-products --resume
