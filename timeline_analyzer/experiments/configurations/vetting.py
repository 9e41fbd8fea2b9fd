"""Refuses configurations that would waste a run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ...core.errors import InputError
from ...jobs.planning.preflight import unknown_mca
from ...jobs.remote.ownership import MARKER
from ...launchers.launch import Launch
from ...launchers.program import with_arguments
from ...options.checks import unknown_variables, value_problems
from ...store.sweep_record import Configuration, Grid
from .grid import combined, merged, values_of
from .restrictions import why_unsafe


def each_choice_once(grids: Sequence[Grid]) -> Iterator[Configuration]:
    """Stands for a grid that is too large to list. Each choice comes with the first one of the other axes."""
    for grid in grids:
        firsts = [axis[0] for axis in grid.axes]
        varied = [[*firsts[:n], choice, *firsts[n + 1 :]] for n, axis in enumerate(grid.axes) for choice in axis]
        yield from filter(None, (combined(grid, choices) for choices in varied or [firsts]))


def check_configurations(configurations: Sequence[Configuration], launch: Launch, force: bool) -> list[str]:
    """Raises for what cannot work, and returns warnings."""
    together = merged(configurations)
    everything, own = together.settings, launch.settings()
    with_arguments(launch, together.args)
    for name in (*everything.mca, *everything.env):
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InputError(f"{name!r} is not a name: use letters, digits and _")
        if name in (MARKER, "HOROVOD_TIMELINE"):
            raise InputError(f"{name} cannot be swept: the sweep sets it itself")
    if everything.mca and not launch.has_mca:
        raise InputError(
            f"this launcher has no MCA parameters, so {next(iter(everything.mca))} cannot be set: use --env"
        )
    if launch.NAME == "horovodrun" and "btl_tcp_if_exclude" in everything.mca:
        raise InputError(
            "horovodrun always sets btl_tcp_if_include, and Open MPI refuses btl_tcp_if_exclude beside it: "
            "sweep btl_tcp_if_include"
        )
    problems = dict.fromkeys(problem for entry in configurations for problem in value_problems(entry.settings, own))
    if any("\0" in value for entry in configurations for value in values_of(entry).values()):
        raise InputError("a swept value holds a NUL character, which no command can carry")
    for entry in configurations:
        launch.with_settings(entry.settings)  # it refuses what would not reach the ranks
    if problems:
        raise InputError("\n".join(list(problems)[:5]))
    unknown = unknown_mca(everything.mca, launch)
    if unknown and not force:
        raise InputError("\n".join(unknown) + ". --force tries it anyway")
    warnings = unknown + unknown_variables(everything.env)
    warnings += filter(None, (why_unsafe(entry.settings) for entry in configurations))
    if "HOROVOD_AUTOTUNE" in own.env:
        warnings.append("HOROVOD_AUTOTUNE changes fusion and the cycle during each run, which blurs a sweep")
    return warnings
