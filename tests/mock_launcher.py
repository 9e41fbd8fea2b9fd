"""A stand-in for Open MPI's mpirun, for tests that must be quick and need no root. It runs one rank, on this host."""

import json
import os
import subprocess
from pathlib import Path

import psutil

from .real_hosts import TOOL

# A helper launch asks for one rank on each host. `helper.sh`, if it is there, runs first, to make it misbehave.
_MPIRUN = """#!/bin/bash
[ "$1" = --version ] && { echo "mpirun (Open MPI) 4.1.4"; exit; }
[[ " $* " == *" ppr:1:node "* && -e helper.sh ]] && . ./helper.sh
while [[ $1 == -* ]]; do
  case $1 in
    -x) [[ $2 == *=* ]] && export "$2"; shift 2;;
    --mca) export "OMPI_MCA_$2=$3"; shift 3;;
    *) shift 2;;
  esac
done
exec "$@"
"""
HERE, TWO_HOSTS = ["mpirun", "-np", "1"], ["mpirun", "-np", "2", "-H", "a,b"]
# Only there to keep a broken test from hanging.
LIMIT_S = 120


def program(path, text):
    path = Path(path)
    path.parent.mkdir(exist_ok=True)
    if "RANDOM" in text:  # The count of the program's runs seeds its noise, so a test always sees the same values.
        text = f'echo x >> "$0.runs"; RANDOM=$(wc -l < "$0.runs")\n{text}'
    path.write_text(text if text.startswith("#!") else f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)
    return path.absolute()


def install(folder, monkeypatch):
    monkeypatch.chdir(folder)
    for name in list(os.environ):
        if name.startswith(("NCCL_", "HOROVOD_", "UCX_", "OMPI_", "SLURM_", "PBS_", "LSB_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{program('mock/mpirun', _MPIRUN).parent}:{Path(TOOL).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("HVD_TIMELINE_SCRATCH", str(folder / "scratch"))
    Path("scratch").mkdir()


def wrapped(*command, flags=()):
    return [TOOL, "run", "--out", "run", *flags, "--", *map(str, command)]


def start(argv, **options):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(argv, text=True, start_new_session=True, **streams | options)


def finish(process):
    try:
        out, err = process.communicate(timeout=LIMIT_S)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run(argv, **options):
    return finish(start(argv, **options))


def stored(folder="run"):
    return json.loads(Path(folder, "run.json").read_text())


def is_alive(pid_file):
    try:
        return Path(f"/proc/{Path(pid_file).read_text().strip()}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def supervisor_of(wrapper):
    [supervisor] = [child for child in psutil.Process(wrapper.pid).children() if "supervisor" in str(child.cmdline())]
    return supervisor
