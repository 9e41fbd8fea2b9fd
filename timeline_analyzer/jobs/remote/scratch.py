"""The private folder on each host that the timeline, or the recorder's traces, go to.

Its name shows in `ps`. So it is made before the job starts, and is used only if it is ours alone.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...store.run import TIMELINE
from .helpers import OnLine, Remote, shell_script
from .recorder import FOLDER, OUT, RecorderOrder, install_here, install_program

_UNPACKING_S = 600.0
# Hosts can share the disk, so the folder may be there already. Any further arguments are a program to run as well.
_MAKE = r"""
mkdir -m 700 -- "$1" 2>/dev/null
if [ -d "$1" ] && [ ! -L "$1" ] && [ -O "$1" ]; then state=ready; else state=refused; fi
echo "hvd-timeline-scratch $state"
shift
"$@"
exit 0
"""
_REMOVE = r"""
[ ! -L "$1" ] && [ -O "$1" ] || exit 0
[ -z "$2" ] || rm -rf -- "$1/$2" "$1/$3"
{ [ ! -e "$1/$3/out" ] || rmdir -- "$1/$3/out" 2>/dev/null; } && rm -rf -- "${1:?}/$3"
rmdir -- "$1" 2>/dev/null
exit 0
"""


def make_scratch(
    folder: str, remote: Remote, recorder: RecorderOrder | None, also: Sequence[str], on_line: OnLine
) -> str | None:
    """Returns why the folder cannot be used. `also` runs in the same launch, which saves the job a second one."""
    if remote.launch.runs_only_here():
        try:
            os.mkdir(folder, 0o700)
            if recorder:
                install_here(recorder)
        except OSError as error:
            return error.strerror
        if also:
            remote.run(also, on_line)
        return None
    if recorder:
        also = install_program(recorder, also)
    states = set()

    def take(line: bytes) -> None:
        states.update(line.partition(b"hvd-timeline-scratch ")[2].split()[:1])
        on_line(line)

    problem = remote.run(shell_script(_MAKE, folder, *also), take)
    return problem or (None if states == {b"ready"} else "a host could not make it, or it is another user's")


def try_in_the_container(folder: str, remote: Remote, timeout_s: float | None) -> str | None:
    """Returns why the job's container cannot write there. A mount that it refuses would end the job."""
    mounted = remote.launch.with_folder(folder)
    if not mounted or not mounted.uses_containers:
        return None
    if not mounted.container():  # the launcher starts it, and first unpacks its image
        limit_s = max(remote.limit_s, min(_UNPACKING_S, timeout_s or _UNPACKING_S))
        remote = replace(remote, launch=mounted, limit_s=limit_s)
    problem = remote.run(mounted.in_the_container(shell_script('[ -w "$1" ]', folder)), inside=True)
    return problem and f"the container cannot write there ({problem})"


def remove_scratch(folder: str, remote: Remote, with_recording: bool) -> str | None:
    """Without `with_recording`, a folder that still holds a timeline or traces stays. Returns why that failed."""
    if not remote.launch.runs_only_here():
        return remote.run(shell_script(_REMOVE, folder, TIMELINE if with_recording else "", FOLDER))
    with contextlib.suppress(OSError):
        if not os.path.islink(folder) and os.stat(folder).st_uid == os.geteuid():
            _empty(Path(folder), with_recording)
            os.rmdir(folder)
    return None


def _empty(folder: Path, with_recording: bool) -> None:
    if with_recording:
        (folder / TIMELINE).unlink(missing_ok=True)
    if with_recording or not any(folder.glob(f"{FOLDER}/{OUT}/*")):
        shutil.rmtree(folder / FOLDER, ignore_errors=True)
