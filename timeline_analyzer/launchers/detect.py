"""Tells which launcher a command uses."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import replace

from ..core.errors import InputError
from ..options.recording import variables_to_set
from .launch import Command, Launch
from .mpi.horovodrun import Horovodrun
from .mpi.hydra import Hydra
from .mpi.openmpi import OpenMpi
from .mpi.pals import Pals
from .mpi.srun import Srun
from .prefixes import split_prefix
from .pytorch.accelerate import Accelerate
from .pytorch.deepspeed import Deepspeed
from .pytorch.nested import torch_launcher_of
from .pytorch.torchrun import Torchrun
from .script import Script

LAUNCHERS: dict[str, type[Launch]] = {
    kind.NAME: kind for kind in (OpenMpi, Hydra, Pals, Horovodrun, Srun, Torchrun, Accelerate, Deepspeed, Script)
}
_MPIRUN = re.compile(r"(?:mpirun|mpiexec|orterun)(?![_a-z])")
_OTHER_LAUNCHER = re.compile(r"aprun|jsrun|ibrun|lrun|flux|prun|(?:mpirun|mpiexec)_\w+")
_SUBMITTERS = ("sbatch", "qsub", "bsub")
_SIGNATURES: dict[type[Launch], str] = {
    OpenMpi: r"Open MPI|OpenRTE|Spectrum MPI",
    Hydra: r"HYDRA|MPICH|Intel\(R\) MPI",
    Pals: r"^mpiexec version \d",
}
_VERSION_TIMEOUT_S = 20


def parse_launch(words: Sequence[str]) -> Launch:
    env, prefix, argv = split_prefix(words)
    if not argv:
        raise InputError("the launcher's command is missing: put it after --, as in `-- mpirun -np 2 python train.py`")
    kind, version = _launcher_of(argv, env)
    return replace(kind.parse(argv, env, version), prefix=tuple(prefix))


def _launcher_of(argv: list[str], env: dict[str, str | None]) -> tuple[type[Launch], str]:
    name = os.path.basename(argv[0])
    if name == "horovodrun":
        return Horovodrun, "" if "--gloo" in argv else _ask_version("mpirun", env)[1]
    if name == "srun":
        return Srun, ""
    if torch_launcher := torch_launcher_of(argv):
        return torch_launcher, ""
    if name in _SUBMITTERS:
        raise InputError(
            f"{name} only queues the job: put `hvd-timeline run --` before the launcher, inside the script"
        )
    if _OTHER_LAUNCHER.fullmatch(name):
        raise _refusal(f"{name} is a launcher that cannot be wrapped")
    if not _MPIRUN.match(name):
        return Script, ""
    if not shutil.which(argv[0], path=Command([], env).environment().get("PATH")):
        return Hydra if name.endswith(("hydra", "mpich")) else OpenMpi, ""  # only --dry-run goes on from here
    kind, version = _ask_version(argv[0], env)
    if kind is None:
        answer = f"says {version[:80]!r}" if version else "says nothing"
        raise _refusal(f"`{argv[0]} --version` {answer}, so it is not Open MPI, MPICH, Intel MPI or PALS")
    return kind, version


def _refusal(reason: str) -> InputError:
    lines = "".join(f"\n  {Command([], {name: value})}" for name, value in variables_to_set().items())
    return InputError(
        f"{reason}. Give every rank these variables, which `hvd-timeline env` also prints:{lines}\n"
        "Then run the job, keep its output, and use `hvd-timeline analyze timeline.json --log OUTPUT`"
    )


def _ask_version(mpirun: str, env: dict[str, str | None]) -> tuple[type[Launch] | None, str]:
    output = quiet_output(Command([mpirun, "--version"], env)).strip()
    for kind, signature in _SIGNATURES.items():
        if line := re.search(rf"(?m)^.*(?:{signature}).*$", output):
            number = re.search(r"Version:\s+(\S+)", output) if kind is Hydra else None
            return kind, f"HYDRA {number[1]}" if number else line[0].strip()
    return None, output.partition("\n")[0]


def quiet_output(command: Command) -> str:
    """What a quick query prints, or nothing if it cannot be run."""
    try:
        return subprocess.run(
            command.argv,
            env=command.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=_VERSION_TIMEOUT_S,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
