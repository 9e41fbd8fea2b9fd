# Sourced by benchmark.sh and sweep-benchmark.sh with their arguments: HOSTS [benchmark flags...].
# Sets `tool` to hvd-timeline and `job` to the mpirun command that runs the benchmark on those hosts.
if (($# == 0)) || [[ $1 == -* ]]; then
  sed -n '2,/^set /s/^# \?//p' "$0" >&2
  exit 2
fi
tool=$(command -v hvd-timeline) || {
  echo "$0: hvd-timeline is not on PATH: install it beside TensorFlow and Horovod, on every host" >&2
  exit 2
}
hosts=$1
shift
ranks=0
IFS=, read -ra entries <<<"$hosts"
for entry in "${entries[@]}"; do
  [[ $entry =~ ^[^:]+(:([1-9][0-9]*))?$ ]] || { echo "$0: '$entry' is not HOST or HOST:RANKS" >&2; exit 2; }
  ranks=$((ranks + ${BASH_REMATCH[2]:-1}))
done
read -ra options <<<"${MPIRUN_OPTIONS:-}"
job=(mpirun -np "$ranks" -H "$hosts" --bind-to none --map-by slot -x PATH ${LD_LIBRARY_PATH:+-x LD_LIBRARY_PATH}
  "${options[@]}" "$tool" bench --variable_update=horovod "$@")
