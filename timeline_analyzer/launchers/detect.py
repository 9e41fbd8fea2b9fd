"""Tells which launcher a command uses."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Sequence

from ..model import InputError
from .horovodrun import Horovodrun
from .hydra import Hydra
from .launch import Command, Launch
from .openmpi import OpenMpi
from .srun import Srun

LAUNCHERS: dict[str, type[Launch]] = {kind.NAME: kind for kind in (OpenMpi, Hydra, Horovodrun, Srun)}
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_VERSION_TIMEOUT_S = 20


def parse_launch(words: Sequence[str]) -> Launch:
    argv = list(words[1:] if list(words[:1]) == ["env"] else words)
    env: dict[str, str | None] = {}
    while argv and _ASSIGNMENT.match(argv[0]):
        name, _, value = argv.pop(0).partition("=")
        env[name] = value
    if not argv:
        raise InputError("the launcher's command is missing: put it after --, as in `-- mpirun -np 2 python train.py`")
    name = os.path.basename(argv[0])
    if name == "horovodrun":
        return Horovodrun.parse(argv, env)
    if name == "srun":
        return Srun.parse(argv, env)
    if not name.startswith(("mpirun", "mpiexec", "orterun")):
        raise InputError(
            f"{argv[0]} is not a launcher that can be wrapped: start the command with mpirun, mpiexec, "
            "horovodrun or srun"
        )
    output = quiet_output(Command([argv[0], "--version"], env))
    first_line = output.partition("\n")[0].strip()
    if re.search(r"HYDRA|MPICH|Intel\(R\) MPI", output) or name.endswith(("hydra", "mpich")):
        number = re.search(r"Version:\s+(\S+)", output)
        return Hydra.parse(argv, env, f"HYDRA {number[1]}" if number else first_line)
    return OpenMpi.parse(argv, env, first_line)


def quiet_output(command: Command) -> str:
    """What a quick query prints, or nothing if it cannot be run."""
    try:
        return subprocess.run(
            command.argv,
            env=command.environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_VERSION_TIMEOUT_S,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
