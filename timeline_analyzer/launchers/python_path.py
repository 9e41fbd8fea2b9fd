"""Puts a folder first on each rank's PYTHONPATH, and keeps what the rank would have had there."""

from __future__ import annotations

import os
import re

from ..core.settings import Settings
from .launch import Launch
from .mpi.srun import Srun
from .pytorch.common import TorchLaunch
from .pytorch.nested import own_program, with_own_program

VARIABLE = "PYTHONPATH"
_PREPEND = 'PYTHONPATH=$0${PYTHONPATH:+:$PYTHONPATH} exec "$@"'
# A shell finds these as the launcher would. Any other word may be an argument of a container's entry point.
_PLAIN_PROGRAM = re.compile(r"(?:.*/)?(?:python[\d.]*|torchrun|accelerate|deepspeed|(?:ba|z)?sh|uv|conda|pixi|poetry)")


def prepended(folder: str, path: str | None) -> str:
    return os.pathsep.join(filter(None, [folder, path]))


def with_python_path(launch: Launch, folder: str) -> tuple[Launch, Settings] | None:
    """The launch, and the variables that it must be given. None if this cannot be done safely."""
    if _rank_gets_our_value(launch):
        return launch, Settings(env={VARIABLE: prepended(folder, launch.settings().env.get(VARIABLE))})
    program = own_program(launch)
    is_plain = bool(program) and (
        bool(_PLAIN_PROGRAM.fullmatch(program[0])) or (os.sep in program[0] and not launch.uses_containers)
    )
    if not is_plain or len(launch.apps) > 1 or launch.options("path", "multi-prog", "preload-binary", "s"):
        return None
    return with_own_program(launch, ["sh", "-c", _PREPEND, folder, *program]), Settings()


def _rank_gets_our_value(launch: Launch) -> bool:
    """A login script on another host may set the variable, and so may an image. Ours would replace that value."""
    if isinstance(launch, TorchLaunch):
        return True
    if launch.uses_containers or any(word.startswith(f"{VARIABLE}=") for word in launch.apps[0].program):
        return False
    is_forwarded = VARIABLE in launch.settings().env
    return is_forwarded or (VARIABLE not in launch.shell and (isinstance(launch, Srun) or launch.runs_only_here()))
