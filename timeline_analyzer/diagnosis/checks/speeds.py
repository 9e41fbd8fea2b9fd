"""Findings about the hosts' measured speeds. A host is compared only with those that have the same hardware."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ...core.finding_ids import FindingId
from ...core.findings import Finding
from ...core.units import format_figure, format_names
from ...payloads.doctor.rounds import Standard, standard_of

# Kinds of hardware whose figures differ by less than this are alike enough.
_ALIKE_SHARE = 0.8
_LINES_SHOWN = 6


class Test(NamedTuple):
    name: str
    unit: str
    cause: str


TESTS = {
    "core": Test("one core", "GB/s hashed", "cpu"),
    "all-cores": Test("all cores", "GB/s hashed", "cpu"),
    "memory": Test("the memory", "GB/s copied", "memory"),
    "gpu-compute": Test("a GPU", "TFLOP/s in fp16", "gpu"),
    "gpu-copy": Test("a copy to a GPU", "GB/s", "gpu-copy"),
}
# What is slow, and what to do.
_CAUSES = {
    "cpu": (
        "the CPU is",
        "Look for other processes (`top`), a CPU limit, the governor (`cpupower frequency-info`) and its cooling.",
    ),
    "memory": (
        "the memory is",
        "Look for a missing or failed module (`dmidecode -t memory`), and for other processes.",
    ),
    "gpu": ("a GPU is", "Check its cooling, its power limit and other processes: `nvidia-smi -q -d PERFORMANCE,PIDS`."),
    "gpu-copy": ("a copy to a GPU is", "Check its PCIe link under load (`nvidia-smi -q`), and its slot or riser."),
}


@dataclass(frozen=True)
class Speed:
    """These are also the fields of `speeds` in JSON."""

    host: str
    test: str
    gpu: int | None
    model: str
    value: float | None
    problem: str | None = None  # why it has no value

    @property
    def place(self) -> str:
        return self.host if self.gpu is None else f"{self.host}, GPU {self.gpu}"


def in_its_unit(test: str, value: float) -> str:
    return f"{format_figure(value)} {TESTS[test].unit}"


def best_of_each(speeds: Sequence[Speed]) -> list[Speed]:
    """Other work can only lower a figure. A problem is kept beside a figure."""
    by_value = sorted(speeds, key=lambda speed: speed.value or 0)
    best = {(speed.host, speed.test, speed.gpu or 0, bool(speed.problem)): speed for speed in by_value}
    return [best[key] for key in sorted(best)]


def by_kind(speeds: Sequence[Speed]) -> dict[tuple[str, str], tuple[Standard, list[Speed]]]:
    """For each test and model, its standard and its figures. The lowest comes first."""
    kinds: dict[tuple[str, str], list[Speed]] = {}
    for speed in sorted(speeds, key=lambda speed: (list(TESTS).index(speed.test), speed.value or 0)):
        if speed.value:
            kinds.setdefault((speed.test, speed.model), []).append(speed)
    return {kind: (standard_of([speed.value or 0 for speed in own]), own) for kind, own in kinds.items()}


def speed_findings(speeds: Sequence[Speed]) -> Iterator[Finding]:
    kinds = by_kind(speeds)
    low = [
        (speed, standard) for standard, own in kinds.values() for speed in own if (speed.value or 0) < standard.least
    ]
    with_slow_cpu = {speed.host for speed, _ in low if TESTS[speed.test].cause == "cpu"}
    for cause in _CAUSES:
        own = [(speed, standard) for speed, standard in low if TESTS[speed.test].cause == cause]
        if cause == "memory":  # a slow CPU copies slowly too
            own = [(speed, standard) for speed, standard in own if speed.host not in with_slow_cpu]
        if own:
            yield _slow_hosts(cause, own)
    if failed := [speed for speed in speeds if speed.problem]:
        yield _failed_gpus(failed)
    for test, what in (("core", "CPUs"), ("gpu-compute", "GPUs")):
        models = {
            model: (standard.usual, sorted({speed.host for speed in own}))
            for (own_test, model), (standard, own) in kinds.items()
            if own_test == test
        }
        yield from different_hardware(what, models, partial(in_its_unit, test))


def different_hardware(
    what: str, kinds: Mapping[str, tuple[float, list[str]]], in_words: Callable[[float], str]
) -> Iterator[Finding]:
    """`kinds` has each kind's usual figure and its hosts. It names no host as bad."""
    figures = [usual for usual, _ in kinds.values()]
    if figures and min(figures) < _ALIKE_SHARE * max(figures):
        yield Finding(
            id=FindingId.HOSTS_DIFFER,
            severity="note",
            summary=f"The hosts have different {what}, of different speeds.",
            evidence=[f"{kind}, on {format_names(hosts)}: {in_words(usual)}" for kind, (usual, hosts) in kinds.items()],
            advice="That is no fault, but a job runs at the speed of its slowest host.",
        )


def _slow_hosts(cause: str, low: list[tuple[Speed, Standard]]) -> Finding:
    hosts, (subject, advice) = sorted({speed.host for speed, _ in low}), _CAUSES[cause]
    lines = [
        f"{speed.place}: {TESTS[speed.test].name} gives {in_its_unit(speed.test, speed.value or 0)}, "
        f"or {(speed.value or 0) / standard.usual:.0%} of the usual figure"
        for speed, standard in low[:_LINES_SHOWN]
    ]
    return Finding(
        id=FindingId.SLOW_HOST,
        severity="warning",
        summary=f"On {format_names(hosts)}, {subject} slower than others of its kind.",
        evidence=lines,
        advice=f"{advice} Or leave the host out of the job.",
        cause=cause,
        hosts=hosts,
    )


def _failed_gpus(failed: list[Speed]) -> Finding:
    """A GPU that another job fills fails too, so this does not show that it is broken."""
    hosts = sorted({speed.host for speed in failed})
    return Finding(
        id=FindingId.NOT_CHECKED,
        severity="warning",
        summary=f"On {format_names(hosts)}, a GPU could not be tested.",
        evidence=[f"{speed.place}: {speed.problem}" for speed in failed[:_LINES_SHOWN]],
        advice="See whether another process holds it (`nvidia-smi`), and look for Xid errors in `dmesg`.",
        hosts=hosts,
    )
