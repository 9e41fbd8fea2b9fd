"""Commands that reach a job's hosts by ssh, for launchers that need ssh anyway and are slow to start."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from .hosts import Host, is_this_host
from .launch import Command


def over_ssh(
    hosts: Sequence[Host], program: Sequence[str], env: dict[str, str | None], port: str | None, key: str | None = None
) -> list[Command]:
    ssh = ["ssh", "-o", "BatchMode=yes"]
    for flag, value in (("-p", port), ("-i", key)):
        ssh += [flag, value] if value else []
    return [
        Command(list(program) if is_this_host(host.name) else [*ssh, host.name, shlex.join(program)], env)
        for host in hosts or [Host("localhost")]
    ]
