"""Checks on a command before it starts."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterator

from ...core.errors import InputError
from ...launchers.launch import Launch
from ...launchers.ompi_info import installed_mca_names
from ...launchers.pytorch.common import TorchLaunch
from ...launchers.pytorch.deepspeed import Deepspeed
from ...launchers.script import Script
from ...options.catalogue import about_communication, mca_names, suggestion
from ...options.checks import unknown_variables, value_problems

# The wrapper forwards these itself, or they describe an image rather than set anything.
_NO_NEED_TO_FORWARD = {
    "NCCL_DEBUG", "NCCL_DEBUG_SUBSYS", "NCCL_VERSION", "NCCL_HOME", "NCCL_ROOT", "HOROVOD_TIMELINE",
    "HOROVOD_CACHE_CAPACITY", "HOROVOD_VERSION",
}  # fmt: skip
_BUILD_TIME = ("HOROVOD_WITH", "HOROVOD_GPU", "HOROVOD_NCCL_", "HOROVOD_CUDA_")


def require_runnable(launch: Launch) -> None:
    for program in (*launch.prefix[:1], launch.executable):
        if shutil.which(program, path=launch.shell.get("PATH")):
            continue
        if os.path.isfile(program):
            raise InputError(f"{program} cannot be run as it is: start it with ./ or with bash, and check its mode")
        hint = "activate PyTorch's environment, or " if isinstance(launch, TorchLaunch) else "load your MPI module, or "
        is_launcher = program == launch.executable and not isinstance(launch, Script)
        raise InputError(f"{program} was not found: {hint * is_launcher}give its full path")


def require_program(launch: Launch) -> None:
    if not isinstance(launch, Script) and not launch.apps[-1].program and not launch.options("app", "configfile"):
        raise InputError(f"the command names no program for {launch.executable} to run, such as `python train.py`")


def unknown_mca(names: Collection[str], launch: Launch) -> list[str]:
    unknown = [name for name in names if name not in mca_names()]
    known = mca_names() | installed_mca_names(launch) if unknown else frozenset()
    return [
        f"the MCA parameter {name} is not known, and would be ignored{suggestion(name, known)}"
        for name in unknown
        if name not in known
    ]


def setting_warnings(launch: Launch) -> list[str]:
    """Settings that would be ignored or misread in silence."""
    if isinstance(launch, Script):
        return []  # they come when it calls its launcher
    settings, shell = launch.settings_of_the_program(), launch.shell
    warnings = (
        list(_guesses(launch))
        + unknown_mca(settings.mca, launch)
        + unknown_variables(shell.keys() | settings.env.keys())
    )
    warnings += value_problems(settings)
    if isinstance(launch, Deepspeed):
        warnings += launch.overridden_recording()
    if launch.container():
        kept_out = about_communication(launch.settings()).env.keys() - settings.env.keys() - _NO_NEED_TO_FORWARD
        warnings += [f"{name} is set, but does not get into the container" for name in sorted(kept_out)]
        settings = launch.settings() | settings
    if launch.NAME != "openmpi" or len(launch.hosts()) > 1:
        warnings += [
            f"{name} is set in this shell but not forwarded, so ranks on other hosts will not see it"
            + (f"; add -x {name}" if launch.NAME == "openmpi" else "")
            for name in sorted(shell.keys() - settings.env.keys() - _NO_NEED_TO_FORWARD)
            if name.startswith(("NCCL_", "HOROVOD_", "UCX_")) and not name.startswith(_BUILD_TIME)
        ]
    return warnings


def _guesses(launch: Launch) -> Iterator[str]:
    for app in launch.apps:
        for option in (option for option in app.options if option.is_guessed):
            reading = f"to have the value {option.values[0]}" if option.values else "to have no value"
            yield (
                f"the option {option.words[0]} is not known, and is taken {reading}. If that is wrong, the hosts and "
                "the program are misread: then write it as --name=value, or put it before another option"
            )
