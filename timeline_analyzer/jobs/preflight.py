"""Checks on a command before it starts."""

from __future__ import annotations

import shutil
from collections.abc import Collection

from ..launchers.launch import Launch
from ..launchers.ompi_info import installed_mca_names
from ..model import InputError
from ..options.catalogue import mca_names, suggestion
from ..options.checks import unknown_variables, value_problems

# The wrapper forwards these itself, or they describe an image rather than set anything.
_NO_NEED_TO_FORWARD = {
    "NCCL_DEBUG", "NCCL_DEBUG_SUBSYS", "NCCL_VERSION", "NCCL_HOME", "NCCL_ROOT", "HOROVOD_TIMELINE",
    "HOROVOD_CACHE_CAPACITY", "HOROVOD_VERSION",
}  # fmt: skip
_BUILD_TIME = ("HOROVOD_WITH", "HOROVOD_GPU", "HOROVOD_NCCL_", "HOROVOD_CUDA_")


def require_runnable(launch: Launch) -> None:
    if not shutil.which(launch.executable, path=launch.shell.get("PATH")):
        raise InputError(f"{launch.executable} was not found: load your MPI module, or give its full path")


def require_program(launch: Launch) -> None:
    if not launch.apps[-1].program and not launch.options("app", "configfile"):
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
    settings, shell = launch.settings(), launch.shell
    warnings = unknown_mca(settings.mca, launch) + unknown_variables(shell.keys() | settings.env.keys())
    warnings += value_problems(settings)
    if launch.NAME != "openmpi" or len(launch.hosts()) > 1:
        warnings += [
            f"{name} is set in this shell but not forwarded, so ranks on other hosts will not see it"
            + (f"; add -x {name}" if launch.NAME == "openmpi" else "")
            for name in sorted(shell.keys() - settings.env.keys() - _NO_NEED_TO_FORWARD)
            if name.startswith(("NCCL_", "HOROVOD_", "UCX_")) and not name.startswith(_BUILD_TIME)
        ]
    return warnings
