#!/bin/bash
# Runs the benchmark under the btl_openib and NCCL sweep files, and ranks the configurations.
#
# usage: sweep-benchmark.sh HOST:RANKS,... [benchmark flags...]
#        sweep-benchmark.sh a:8,b:8 --model resnet101 --num_batches 50
#
# MPIRUN_OPTIONS and SWEEP_OPTIONS (such as "--budget 3600") hold further options. OUT names the folder, by default
# hvd-runs/sweep-benchmark; the same command resumes in it.
set -eo pipefail
source "$(dirname "$0")/benchmark-command.sh"
read -ra sweep_options <<<"${SWEEP_OPTIONS:-}"
exec "$tool" sweep btl_openib nccl --out "${OUT:-hvd-runs/sweep-benchmark}" "${sweep_options[@]}" -- "${job[@]}"
