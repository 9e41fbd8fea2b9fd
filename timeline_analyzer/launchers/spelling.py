"""Settings as the user would type them for their launcher."""

from __future__ import annotations

import re
import shlex

from ..core.settings import Settings
from .launch import Command, as_environment
from .mpi.horovodrun import INTERFACE_VARIABLES, MCA_INTERFACES
from .pytorch.common import TORCH_LAUNCHERS


def spell_settings(settings: Settings, launcher: str | None) -> str:
    """Open MPI's spelling where the launcher is not known."""
    if launcher == "hydra":
        return shlex.join(word for pair in settings.env.items() for word in ("-genv", *pair))
    if launcher == "pals":
        return f"{Command(['mpiexec'], dict(settings.env))} ..."
    if launcher == "srun":
        return f"{Command(['srun'], dict(as_environment(settings)))} ..."
    if launcher in TORCH_LAUNCHERS:
        return f"{Command([launcher], dict(settings.env))} ..."
    if launcher == "mpirun_rsh":
        return f"mpirun_rsh ... {shlex.join(map('='.join, settings.env.items()))} PROGRAM"
    if launcher == "mvapich":  # it has several launchers, and none has -x
        return f"{Command(['COMMAND'], dict(settings.env))} ..."
    if launcher == "script" and not settings.mca:
        return f"{Command(['COMMAND'], dict(settings.env))} ..."
    if launcher == "horovodrun":
        return _for_horovodrun(settings)
    words = [word for pair in settings.mca.items() for word in ("--mca", *pair)]
    return shlex.join(words + [word for pair in settings.env.items() for word in ("-x", "=".join(pair))])


def _for_horovodrun(settings: Settings) -> str:
    """It overwrites every library's choice of interface, so that choice must be made with its own flag."""
    mca, env, flags = dict(settings.mca), dict(settings.env), []
    chosen = {(mca | env)[name].lstrip("=") for name in (MCA_INTERFACES, *INTERFACE_VARIABLES) if name in mca | env}
    if len(chosen) == 1 and re.fullmatch(r"[A-Za-z][\w.,-]*", interfaces := chosen.pop()):
        flags += ["--network-interfaces" if "," in interfaces else "--network-interface", interfaces]
        mca.pop(MCA_INTERFACES, None)
        env = {name: value for name, value in env.items() if name not in INTERFACE_VARIABLES}
    if overrides := [word for pair in as_environment(Settings(mca)).items() for word in ("-x", "=".join(pair))]:
        flags.append(f"--mpi-args={shlex.join(overrides)}")
    last_word = [f"{name}={env.pop(name)}" for name in INTERFACE_VARIABLES if name in env]
    prefix = f" {shlex.join(['env', *last_word])} PROGRAM" if last_word else ""
    return f"{Command(['horovodrun', *flags], dict(env))} ...{prefix}"
