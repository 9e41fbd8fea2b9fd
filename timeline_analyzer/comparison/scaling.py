"""Reads a table of throughput by size: at which size does the loss appear?"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..core.finding_ids import FindingId
from ..core.findings import Finding, Severity
from ..core.units import counted, format_duration, format_figure, format_names

# An efficiency under the first share is a warning, and from the second down it is critical.
_LOSS, _GRAVE_LOSS = 0.8, 0.7
# From this efficiency on, there is no loss worth placing.
_NEARLY_IDEAL = 0.95

_ADVICE = {
    "loss-between-hosts": "Check the transport first. Record the job with `hvd-timeline run -- COMMAND`, which shows "
    "whether the gradients travel by RDMA or TCP. `hvd-timeline doctor -- mpirun ...` measures the links.",
    "loss-inside-host": "Record the job with `hvd-timeline run -- COMMAND`, which shows late ranks, uneven work and "
    "slow input. Check the PCIe links with `hvd-timeline doctor`, and peer-to-peer access with `nvidia-smi topo -m`. "
    "100% GPU use proves nothing: NCCL's waiting counts as use.",
    "loss-unplaced": "Measure one full host as well. That tells the two apart.",
}
_ADVICE_WITHOUT_HOSTS = (
    "Give the number of hosts of each size too. That tells the two apart. "
    "`hvd-timeline run -- COMMAND` shows where the time goes."
)
_PLACES = {
    "loss-between-hosts": "between hosts",
    "loss-inside-host": "inside the host",
    "loss-unplaced": "inside the hosts or between them, and these figures do not show which",
}


@dataclass(frozen=True, kw_only=True)
class Measurement:
    hosts: int  # 0 if that is not known
    ranks: int
    throughput: float
    host_names: list[str] = field(default_factory=list)
    seconds: float | None = None

    @property
    def per_rank(self) -> float:
        return self.throughput / self.ranks

    def __str__(self) -> str:
        if not self.hosts:
            return counted(self.ranks, "rank")
        where = self.host_names[0] if len(self.host_names) == 1 else counted(self.hosts, "host")
        return f"{counted(self.ranks, 'rank')} on {where}"


@dataclass(frozen=True, kw_only=True)
class Point:
    hosts: int | None
    host_names: list[str]
    ranks: int
    throughput: float
    speedup: float
    efficiency: float
    efficiency_vs_previous: float | None
    seconds: float | None = None


@dataclass(frozen=True)
class Reading:
    points: list[Point]
    findings: list[Finding]
    worst: Measurement | None  # the rung that the first finding is about


def read_scaling(measurements: Sequence[Measurement]) -> Reading:
    rungs = sorted(measurements, key=lambda rung: (rung.ranks, rung.hosts))
    pairs = [(rung, _previous(rung, rungs)) for rung in rungs]
    points = [
        Point(
            hosts=rung.hosts or None,
            host_names=rung.host_names,
            ranks=rung.ranks,
            throughput=rung.throughput,
            speedup=rung.throughput / rungs[0].throughput,
            efficiency=rung.per_rank / rungs[0].per_rank,
            efficiency_vs_previous=rung.per_rank / previous.per_rank if previous else None,
            seconds=rung.seconds,
        )
        for rung, previous in pairs
    ]
    steps = [(rung, previous) for rung, previous in pairs if previous]
    losses = sorted([*_slow_hosts(rungs), *_losses(steps, rungs)], key=lambda loss: loss[0])
    losses = losses or list(_gradual_loss(rungs))
    findings = [finding for _, finding, _ in losses] + list(_longer_but_not_slower(steps))
    return Reading(points, findings, losses[0][2] if losses and findings[0].severity != "note" else None)


def _previous(rung: Measurement, rungs: list[Measurement]) -> Measurement | None:
    """The next smaller size. A job runs at its slowest host's pace, so that host is the one to compare with."""
    smaller = [other for other in rungs if other.ranks <= rung.ranks and other.hosts <= rung.hosts]
    smaller = [other for other in smaller if (other.ranks, other.hosts) != (rung.ranks, rung.hosts)]
    if rung.hosts == 1 and rung.host_names:
        smaller = [other for other in smaller if other.host_names == rung.host_names or other.ranks == 1]
    if not smaller:
        return None
    size = max(smaller, key=lambda other: (other.hosts, other.ranks))
    if rung.hosts > 1 and rung.host_names:
        members = [alone for alone in _hosts_alone(rungs) if alone.host_names[0] in rung.host_names]
        if size.hosts > 1 or not members:
            members.append(size)
        return min(members, key=lambda other: other.per_rank)
    return size


def _hosts_alone(rungs: list[Measurement]) -> list[Measurement]:
    return list({rung.host_names[0]: rung for rung in rungs if len(rung.host_names) == 1}.values())


def _severity(share: float) -> Severity:
    return "critical" if share <= _GRAVE_LOSS else "warning"


def _figures(*rungs: Measurement) -> str:
    def figure(rung: Measurement) -> str:
        return format_duration(rung.seconds) if rung.seconds else format_figure(rung.throughput)

    return "; ".join(f"{rung}: {figure(rung)}" for rung in rungs)


def _advice(place: str, rung: Measurement) -> str:
    return _ADVICE[place] if rung.hosts else _ADVICE_WITHOUT_HOSTS


def _place(rung: Measurement, previous: Measurement) -> str:
    if not rung.hosts:
        return "loss-unplaced"
    same_load = rung.ranks * previous.hosts <= previous.ranks * rung.hosts or bool(rung.host_names)
    return "loss-inside-host" if rung.hosts == 1 else "loss-between-hosts" if same_load else "loss-unplaced"


def _slow_hosts(rungs: list[Measurement]) -> Iterator[tuple[float, Finding, Measurement]]:
    alone = sorted(_hosts_alone(rungs), key=lambda rung: rung.per_rank)
    peers = {rung.ranks: rung for rung in alone}  # the best of each size
    if slow := [rung for rung in alone if rung.per_rank < _LOSS * peers[rung.ranks].per_rank]:
        best = peers[slow[0].ranks]
        share = slow[0].per_rank / best.per_rank
        names = format_names([rung.host_names[0] for rung in slow])
        finding = Finding(
            id=FindingId.SLOW_HOST,
            severity=_severity(share),
            summary=f"The loss is on {names}: alone, {slow[0].host_names[0]} reaches {share:.0%} of "
            f"{best.host_names[0]}.",
            evidence=[_figures(*slow[:4], best)],
            advice="Every job that includes it runs at its speed. Compare the hosts with `hvd-timeline doctor "
            "-- mpirun "
            "...`, look for other processes on it, or leave it out.",
        )
        yield share, finding, slow[0]


def _losses(
    steps: list[tuple[Measurement, Measurement]], rungs: list[Measurement]
) -> Iterator[tuple[float, Finding, Measurement]]:
    # Of hosts that ran alone, the best shows what a host can do; how others lag behind it is another finding.
    best = {(rung.hosts, rung.ranks): (rung, previous) for rung, previous in sorted(steps, key=lambda s: s[0].per_rank)}
    for rung, previous in best.values():
        share = rung.per_rank / previous.per_rank
        if share >= _LOSS:
            continue
        place, speedup = _place(rung, previous), rung.throughput / previous.throughput
        change = "are slower than" if speedup < 1 else f"are only {speedup:.2f} times as fast as"
        evidence = [_figures(previous, rung)]
        if previous != rungs[0]:
            evidence.append(f"against the smallest size, {rungs[0]}, it is {rung.per_rank / rungs[0].per_rank:.0%}")
        finding = Finding(
            id=place,
            severity=_severity(share),
            summary=f"The loss is {_PLACES[place]}. {rung} {change} {previous}. Against that size, the efficiency is "
            f"{share:.0%}.",
            evidence=evidence,
            advice=_advice(place, rung),
        )
        yield share, finding, rung


def _gradual_loss(rungs: list[Measurement]) -> Iterator[tuple[float, Finding, Measurement]]:
    """Efficiencies multiply. So each step's part of the whole loss is its part of the logarithm."""
    if len(rungs) < 2 or (efficiency := rungs[-1].per_rank / rungs[0].per_rank) >= _NEARLY_IDEAL:
        return
    by_place: dict[str, list[tuple[float, Measurement, Measurement]]] = {}
    rung = rungs[-1]
    while (previous := _previous(rung, rungs)) and previous.ranks < rung.ranks:
        loss = max(math.log(previous.per_rank / rung.per_rank), 0)
        by_place.setdefault(_place(rung, previous), []).append((loss, rung, previous))
        rung = previous
    totals = {place: sum(loss for loss, _, _ in steps) for place, steps in by_place.items()}
    if not any(totals.values()):
        return
    place = max(totals, key=totals.__getitem__)
    _, rung, previous = max(by_place[place], key=lambda step: step[0])
    part = totals[place] / sum(totals.values())
    how_much = "All of the loss" if part > 0.995 else f"The largest part of the loss, {part:.0%},"
    finding = Finding(
        id=place,
        severity="warning" if efficiency < _LOSS else "note",
        summary=f"The efficiency falls to {efficiency:.0%} at {rungs[-1]}. {how_much} is {_PLACES[place]}.",
        evidence=[f"it falls most from {previous} to {rung}"],
        advice=_advice(place, rung),
    )
    yield efficiency, finding, rung


def _longer_but_not_slower(steps: list[tuple[Measurement, Measurement]]) -> Iterator[Finding]:
    for rung, previous in steps:
        if (
            rung.seconds
            and previous.seconds
            and rung.seconds > previous.seconds
            and rung.throughput > previous.throughput
        ):
            yield Finding(
                id=FindingId.LONGER_NOT_SLOWER,
                severity="note",
                summary=f"{rung} take longer than {previous}, but do more work: "
                f"{rung.throughput / previous.throughput:.2f}x the samples a second. That is no slowdown.",
                evidence=[_figures(previous, rung)],
                advice="For a shorter epoch, give each rank its own share of the data.",
            )
            return
