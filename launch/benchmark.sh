#!/bin/bash
# Runs the benchmark on the given hosts, and diagnoses it.
#
# usage: benchmark.sh HOST:RANKS,... [benchmark flags...]
#        benchmark.sh a:8,b:8 --model resnet101 --batch_size 64
#
# MPIRUN_OPTIONS holds further options for mpirun; OUT names the run folder.
set -eo pipefail
source "$(dirname "$0")/benchmark-command.sh"
exec "$tool" run ${OUT:+--out "$OUT"} -- "${job[@]}"
