"""Reports each host as the probe does. Then it measures the hosts' speeds, their links and their interfaces.

Its first argument is its order, as JSON. `jobs/remote/survey.py` writes that.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Hashable, Iterator
from typing import Any, TypeVar

from ..probe import counters_report, emit, host_name, host_report, read
from . import links, rounds
from .gloo_world import GlooWorld
from .slurm_world import SlurmWorld
from .speeds import measure_speeds
from .world import LoneWorld, MpiWorld, World

_LOCAL_RANK = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "HOROVOD_LOCAL_RANK", "SLURM_LOCALID")
_INTERFACE_ROUNDS = 2
# From this rate, a lack of cores can slow a link.
_NEEDS_A_CORE_GBIT_S = 1
_Hosts = TypeVar("_Hosts", bound="tuple[int, ...]")


class Check:
    """All hosts hear of each result, and so choose the same next step."""

    def __init__(self, world: World, host: dict[str, Any], prints_all: bool) -> None:
        """With `prints_all`, each host has a `doctor` of its own, and so prints the other hosts' reports too."""
        self._world, self._prints_all = world, prints_all
        self._buffer = memoryview(bytearray(links.MOST_BYTES))
        cards = sorted({f"{card['vendor']}:{card['device']}" for card in host["pci"] or [] if _is_a_nic(card)})
        up = [entry for entry in host["interfaces"] or [] if entry["address"] and entry["operstate"] != "down"]
        own = {
            "name": host_name(),
            "kernel": read("/proc/sys/kernel/random/boot_id") or host_name(),
            "cards": " ".join(cards),
            "addresses": {entry["name"]: entry["address"] for entry in up},
        }
        self._hosts = world.allgather(own)
        if prints_all:
            self._share([host], is_printed=True)
        self._tell({"kind": "world", "carrier": world.carrier, "hosts": [[h["name"], h["cards"]] for h in self._hosts]})

    def measure_speeds(self) -> None:
        best: dict[tuple[int, str, Any], tuple[Any, float]] = {}  # by host, test and GPU: the kind, and the figure
        chosen, with_gpus = list(range(len(self._hosts))), True
        standards: dict[Hashable, rounds.Standard] = {}
        for attempt in range(rounds.TRIES):
            self._progress(f"measuring the speed of {_count(len(chosen), 'host')}" + " again" * bool(attempt))
            for host, speed in self._share(self._own_speeds(chosen, with_gpus, standards), is_printed=True):
                key, kind = (host, speed["test"], speed["gpu"]), (speed["test"], speed["model"])
                if speed["value"]:
                    best[key] = kind, max(speed["value"], best.get(key, (kind, 0))[1])
            standards = rounds.standards_by_kind(list(best.values()))
            low = [key for key, (kind, value) in best.items() if value < standards[kind].least]
            chosen, with_gpus = sorted({host for host, _, _ in low}), any(gpu is not None for _, _, gpu in low)
            if not chosen:
                return

    def _own_speeds(
        self, chosen: list[int], with_gpus: bool, standards: dict[Hashable, rounds.Standard]
    ) -> list[dict[str, Any]]:
        """Hosts that share a kernel measure at different times, and their machine can be slower for a while.

        So a good host of that kernel measures before and after them. If both of its figures are low, theirs are raised.
        """
        kernels = {self._hosts[host]["kernel"] for host in chosen}
        good = {host["kernel"]: number for number, host in enumerate(self._hosts) if number not in chosen}
        controls = [good[kernel] for kernel in sorted(kernels & good.keys())]
        before = self._measure_in_turns(controls)
        own = self._measure_in_turns(chosen, with_gpus, is_printed=True)
        of_controls = self._world.allgather(before + self._measure_in_turns(controls))
        control = good.get(self._hosts[self._world.rank]["kernel"])
        of_control = [] if control is None else of_controls[control]
        for speed in own:
            kind = speed["test"], speed["model"]
            figures = [other["value"] for other in of_control if (other["test"], other["model"]) == kind]
            if figures and max(figures) < standards[kind].least:
                speed["value"] *= standards[kind].usual / max(figures)
                emit(speed)
        return own

    def _measure_in_turns(
        self, hosts: list[int], with_gpus: bool = False, is_printed: bool = False
    ) -> list[dict[str, Any]]:
        own = []
        for turn in self._in_turns([(host,) for host in hosts]):
            if (self._world.rank,) in turn:
                own = measure_speeds(with_gpus)
                for speed in own if is_printed else []:  # at once, since another host may hang
                    emit(speed)
            self._world.allgather(None)
        return own

    def measure_links(self, has_all_pairs: bool) -> None:
        rates, survey = (
            rounds.Rates([host["cards"] for host in self._hosts]),
            rounds.survey(len(self._hosts), has_all_pairs),
        )
        self._share([counters_report("/")])
        for number, pairs in enumerate(survey, 1):
            self._progress(f"measuring the links, round {number} of {len(survey)}: {_count(len(pairs), 'pair')}")
            self._measure_round(pairs, rates, is_survey=True)
        for pairs in rounds.follow_ups(rates):
            self._progress(f"measuring the doubtful links again: {_count(len(pairs), 'pair')}")
            is_bound_by_cores = min(standard.usual for standard in rates.standards().values()) >= _NEEDS_A_CORE_GBIT_S
            for turn in self._in_turns(pairs) if is_bound_by_cores else [pairs]:
                self._measure_round(turn, rates, is_survey=False)
        self._share([counters_report("/")])

    def measure_interfaces(self) -> None:
        world, plan = self._world, rounds.all_pairs(len(self._hosts))[:_INTERFACE_ROUNDS]
        for number, pairs in enumerate(plan, 1):
            self._progress(f"measuring each interface, round {number} of {len(plan)}")
            reports = []
            for sender, receiver in (pair for pair in pairs if world.rank in pair):
                shared = links.routes(self._hosts[sender]["addresses"], self._hosts[receiver]["addresses"])
                if world.rank == sender:
                    rates = links.measure_interfaces(world, receiver, shared, self._buffer)
                    reports = [{"kind": "interface", **self._ends(sender, receiver), **rate} for rate in rates]
                else:
                    links.answer_interfaces(world, sender, shared, self._buffer)
            self._share(reports)

    def finish(self) -> None:
        self._tell({"kind": "end"})

    def _in_turns(self, groups: list[_Hosts]) -> Iterator[list[_Hosts]]:
        """Hosts that share a kernel, as containers do, share their cores too. So they do not measure at once."""
        while groups:
            turn: list[_Hosts] = []
            busy: set[str] = set()
            for group in groups:
                kernels = {self._hosts[host]["kernel"] for host in group}
                if busy.isdisjoint(kernels):
                    turn.append(group)
                    busy |= kernels
            yield turn
            groups = [group for group in groups if group not in turn]

    def _measure_round(self, pairs: list[tuple[int, int]], rates: rounds.Rates, is_survey: bool) -> None:
        world, reports = self._world, []
        for sender, receiver in [*pairs, *((second, first) for first, second in pairs)]:
            if world.rank == sender:
                rate = links.measure_link(world, receiver, self._buffer)
                reports = [{"kind": "link", **self._ends(sender, receiver), "is_survey": is_survey, **rate}]
            elif world.rank == receiver:
                links.answer_link(world, sender, self._buffer)
        partners = {**dict(pairs), **{second: first for first, second in pairs}}
        for sender, report in self._share(reports):
            rates.add((sender, partners[sender]), report["gbit_s"], is_survey)

    def _ends(self, sender: int, receiver: int) -> dict[str, str]:
        return {"from": self._hosts[sender]["name"], "to": self._hosts[receiver]["name"]}

    def _share(self, reports: list[dict[str, Any]], is_printed: bool = False) -> list[tuple[int, dict[str, Any]]]:
        """All hosts' reports, each with its host. The own ones are printed first, since another host may hang."""
        for report in [] if is_printed else reports:
            emit(report)
        shared = [(host, report) for host, own in enumerate(self._world.allgather(reports)) for report in own]
        for host, report in shared if self._prints_all else []:
            if host != self._world.rank:
                emit(report, pause_s=0)
        return shared

    def _progress(self, text: str) -> None:
        self._tell({"kind": "progress", "text": text})

    def _tell(self, report: dict[str, Any]) -> None:
        """For what all hosts know alike."""
        if self._prints_all or self._world.rank == 0:
            emit(report)


def _is_a_nic(card: dict[str, Any]) -> bool:
    return (card["class"] or "").startswith(("0x02", "0x0c06"))


def _count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _join_the_others(order: dict[str, Any], leads_host: bool) -> World | None:
    """None for a rank that has nothing to measure, or cannot reach the others."""
    if order["launcher"] is None:
        return LoneWorld()
    if order["launcher"] == "torchrun":
        return GlooWorld()
    try:
        world = MpiWorld(leads_host)
        # Without srun's --mpi, each rank is a world of its own.
        if order["launcher"] != "srun" or world.ranks > 1:
            return world
    except (ImportError, RuntimeError) as error:
        if order["launcher"] != "srun":
            if leads_host:
                emit({"kind": "problem", "text": f"mpi4py does not load in {sys.executable}: {error}"[:300]})
            return None
    try:
        return SlurmWorld(order["port"], order["greeting"]) if leads_host else None
    except OSError as error:
        emit({"kind": "problem", "text": f"{host_name()} cannot meet the others on port {order['port']}: {error}"})
        return None


def main() -> None:
    order = json.loads(sys.argv[1])
    is_torchrun = order["launcher"] == "torchrun"
    local_rank = next((os.environ[name] for name in _LOCAL_RANK if name in os.environ), "0")
    leads_host = is_torchrun or order["launcher"] is None or local_rank == "0"
    host = host_report("/", quick=is_torchrun) if leads_host else None
    if host:
        emit(host)
    world = _join_the_others(order, leads_host)
    if host and world:
        check = Check(world, host, order["prints_all"])
        if order["speeds"]:
            check.measure_speeds()
        check.measure_links(order["all_pairs"])
        check.measure_interfaces()
        check.finish()
    if world:
        world.close()
