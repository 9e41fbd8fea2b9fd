"""Clears away what a job has left when its supervisor is gone."""

from __future__ import annotations

from ...core.errors import InputError
from ...launchers.launch import Launch
from .ending import end_local_processes, end_remote_processes
from .helpers import Remote
from .ownership import scratch_folder
from .scratch import remove_scratch

_LIMIT_S = 20.0


def end_leftovers(run_id: str, launch: Launch) -> str | None:
    """Returns why the other hosts could not be cleared. A recording stays, since nobody has fetched it."""
    end_local_processes(run_id)
    remote = Remote(launch, _LIMIT_S)
    try:
        if not launch.on_each_host(["true"]):
            return None
        return end_remote_processes(run_id, remote) or remove_scratch(
            scratch_folder(run_id), remote, with_recording=False
        )
    except InputError as error:
        return str(error)
