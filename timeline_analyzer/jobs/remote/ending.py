"""Ends every process of one job, here and on its other hosts. They are known by the job's marker alone."""

from __future__ import annotations

import contextlib
import os
import time

import psutil

from .helpers import Remote, shell_script
from .ownership import MARKER, is_run_id

# mpirun itself takes up to 4 s to end its ranks.
_GRACE_S = 5.0

# The marker's name and value come apart, since Open MPI copies these arguments into the script's own environment.
# grep matches a whole entry of the environment.
_END_MARKED = r"""
marked() { grep -lszxF -- "$1=$2" /proc/[0-9]*/environ | cut -d/ -f3; }
pids=$(marked "$@")
[ -z "$pids" ] || { kill $pids; sleep 1; kill -9 $(marked "$@"); } 2>/dev/null
exit 0
"""


def marked_processes(run_id: str, marker: str = MARKER) -> list[psutil.Process]:
    _require_a_run_id(run_id)
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and process.environ().get(marker) == run_id:
                found.append(process)
    return found


def end_local_processes(run_id: str) -> None:
    for end in (psutil.Process.terminate, psutil.Process.kill):
        processes = marked_processes(run_id)
        for process in processes:
            with contextlib.suppress(psutil.Error):
                end(process)
        # A zombie has no environment left, so this does not wait for a parent to collect it.
        for _ in range(int(_GRACE_S * 10)):
            if not processes or not (processes := marked_processes(run_id)):
                return
            time.sleep(0.1)


def end_remote_processes(run_id: str, remote: Remote) -> str | None:
    """Returns why that could not be checked. Where the hosts are not known, it is left to the launcher."""
    _require_a_run_id(run_id)
    program = shell_script(_END_MARKED, MARKER, run_id)
    return remote.run(program) if remote.launch.on_each_host(program) else None


def _require_a_run_id(run_id: str) -> None:
    if not is_run_id(run_id):
        raise ValueError(f"{run_id!r} is not a run's id")
