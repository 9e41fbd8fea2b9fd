#!/bin/bash
# Runs the benchmark in a Slurm allocation, and diagnoses it. Give your site's sizes to sbatch:
#
#   sbatch --nodes 2 --ntasks-per-node 8 --gpus-per-node 8 benchmark.sbatch --model resnet101 --batch_size 64
#
# The environment in which sbatch is called must have hvd-timeline, TensorFlow, Horovod and mpirun.
#SBATCH --job-name=hvd-benchmark
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=00:30:00
# Ends the job two minutes before the limit, which leaves time to fetch its timeline.
#SBATCH --signal=B:TERM@120
set -eo pipefail
read -ra options <<<"${MPIRUN_OPTIONS:-}"
exec hvd-timeline run --out "${OUT:-hvd-runs/slurm-$SLURM_JOB_ID}" -- \
  mpirun -np "$SLURM_NTASKS" --bind-to none --map-by slot "${options[@]}" hvd-timeline bench "$@"
