"""Settings as the user would type them for their launcher."""

from __future__ import annotations

import shlex

from ..model import Settings
from .launch import Command, as_environment


def spell_settings(settings: Settings, launcher: str | None) -> str:
    """Open MPI's spelling where the launcher is not known."""
    if launcher == "hydra":
        return shlex.join(word for pair in settings.env.items() for word in ("-genv", *pair))
    if launcher == "srun":
        return f"{Command(['srun'], dict(as_environment(settings)))} ..."
    if launcher == "horovodrun":
        overrides = [word for pair in as_environment(Settings(settings.mca)).items() for word in ("-x", "=".join(pair))]
        flags = [f"--mpi-args={shlex.join(overrides)}"] if overrides else []
        return f"{Command(['horovodrun', *flags], dict(settings.env))} ..."
    words = [word for pair in settings.mca.items() for word in ("--mca", *pair)]
    return shlex.join(words + [word for pair in settings.env.items() for word in ("-x", "=".join(pair))])
