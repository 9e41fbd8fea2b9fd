"""Host lists, host files and schedulers' allocations."""

from __future__ import annotations

import re
import socket
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..core.errors import InputError
from ..streams import Source

_MOST_HOSTS = 100_000


class Host(NamedTuple):
    name: str
    slots: int | None = None


def merged(hosts: Iterable[Host]) -> list[Host]:
    """A host that is listed twice has the slots of both entries."""
    slots: dict[str, int | None] = {}
    for name, count in hosts:
        slots[name] = (slots[name] or 1) + (count or 1) if name in slots else count
    return [Host(*entry) for entry in slots.items()]


def parse_host_list(text: str) -> list[Host]:
    """`a:4,b:4`"""
    entries = (entry.strip().split(":") for entry in text.split(",") if entry.strip())
    return merged(Host(name, int(rest[0]) if rest and rest[0].isdecimal() else None) for name, *rest in entries)


def format_host_list(hosts: Sequence[Host]) -> str:
    return ",".join(f"{host.name}:{host.slots or 1}" for host in hosts)


def read_host_file(path: str) -> list[Host]:
    try:
        return parse_host_file(Source(path).text())
    except InputError as error:
        raise InputError(f"cannot read the host file: {error}") from error


def parse_host_file(text: str) -> list[Host]:
    """Lines of `a slots=4`, `a:4` or `a`."""
    hosts = []
    for line in text.splitlines():
        if words := line.partition("#")[0].split():
            slots = re.search(r"(?<![\w-])(?:slots|cpu|count) *= *(\d+)", " ".join(words[1:]))
            hosts += [Host(words[0], int(slots[1]))] if slots else parse_host_list(words[0])
    return merged(hosts)


def expand_node_list(text: str) -> list[str]:
    """Slurm's `gpu[01-03,7],login`."""
    names = []
    for entry in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text):
        match = re.fullmatch(r"(.*?)\[([\d,-]+)\](.*)", entry)
        if not match:
            names.append(entry)
            continue
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", match[2]):
            for number in range(int(first), int(last or first) + 1)[:_MOST_HOSTS]:
                names += expand_node_list(f"{match[1]}{number:0{len(first)}}{match[3]}")
    return names


def allocated_hosts(environment: dict[str, str]) -> list[Host]:
    if nodes := environment.get("SLURM_JOB_NODELIST") or environment.get("SLURM_NODELIST"):
        counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment.get("SLURM_TASKS_PER_NODE", ""))
        slots = [int(count) for count, times in counts for _ in range(int(times or 1))]
        return [Host(name, slots[n] if n < len(slots) else None) for n, name in enumerate(expand_node_list(nodes))]
    if path := environment.get("PBS_NODEFILE"):
        return read_host_file(path)
    return merged(Host(name, 1) for name in environment.get("LSB_HOSTS", "").split())


def with_slots(hosts: list[Host], per_host: str | None) -> list[Host]:
    return [Host(host.name, int(per_host)) for host in hosts] if per_host and per_host.isdecimal() else hosts


def is_this_host(name: str) -> bool:
    return name in ("localhost", "127.0.0.1", socket.gethostname(), socket.gethostname().partition(".")[0])
