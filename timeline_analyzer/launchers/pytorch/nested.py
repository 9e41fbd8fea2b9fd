"""A launcher that starts a PyTorch launcher on each host, as in `srun torchrun ...`. Its own tasks are no ranks."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace

from ...core.errors import InputError
from ...streams import text_of
from ..hosts import Host
from ..launch import App, Launch
from ..prefixes import prefix_length
from .accelerate import Accelerate
from .common import TorchLaunch
from .deepspeed import Deepspeed
from .torchrun import Torchrun

_NAMES_ONE = re.compile(r"\btorchrun\b|torch\.distributed\.(?:run|launch)\b|\baccelerate[ -]launch\b|--no_ssh\b")
_SCRIPT_BYTES = 1 << 20


def torch_launcher_of(argv: Sequence[str]) -> type[TorchLaunch] | None:
    return next((kind for kind in (Torchrun, Accelerate, Deepspeed) if argv and kind.entry_of(argv) is not None), None)


def own_program(launch: Launch) -> tuple[str, ...]:
    """What runs on each host, inside any container and after any prefix."""
    container = launch.container()
    program = container.program if container else launch.apps[0].program
    return tuple(program[prefix_length(program) :])


def inner_launch(launch: Launch) -> TorchLaunch | None:
    program = own_program(launch)
    kind = None if isinstance(launch, TorchLaunch) else torch_launcher_of(program)
    return kind.parse(program, launch.env) if kind else None


def script_text(path: str) -> str:
    """The start of a script that a command names. Empty if that is no file."""
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return text_of(file.read(_SCRIPT_BYTES))
    return ""


def starts_agents(launch: Launch) -> bool:
    """Whether its tasks are PyTorch launchers, also behind `bash -c` or in a shell script."""
    program = own_program(launch)
    if isinstance(launch, TorchLaunch) or not program:
        return False
    in_a_shell = os.path.basename(program[0]) in ("sh", "bash", "zsh") or program[0].endswith(".sh")
    texts = [*program, *map(script_text, program[:3])] if in_a_shell else []
    lines = [line for text in texts for line in text.splitlines() if not line.lstrip().startswith("#")]
    return inner_launch(launch) is not None or any(map(_NAMES_ONE.search, lines))


def with_own_program(launch: Launch, program: Sequence[str]) -> Launch:
    """Replaces what `own_program` gives."""
    words, (first, *others) = launch.apps[0].program, launch.apps
    kept = words[: len(words) - len(own_program(launch))]
    return replace(launch, apps=(App(first.options, (*kept, *program)), *others))


def ranks_of_each_agent(launch: Launch) -> int:
    inner = inner_launch(launch)
    if not isinstance(inner, Torchrun) or not inner.ranks_per_host:
        raise InputError(
            "scale must change the number of ranks, and cannot find it. Put torchrun straight after the launcher, "
            "with a number for --nproc-per-node and with --rdzv-backend=c10d"
        )
    return inner.ranks_per_host


def resized(launch: Launch, hosts: Sequence[Host]) -> Launch:
    """The same job with as many ranks on each of these hosts as it has slots."""
    inner = inner_launch(launch)
    if inner is None:
        return launch.on_hosts(hosts)
    outer = launch.on_hosts([Host(host.name, 1) for host in hosts])
    return with_own_program(outer, inner.on_hosts(hosts).command.argv)
