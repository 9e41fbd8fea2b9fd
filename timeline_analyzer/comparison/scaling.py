"""Reads a table of throughput by size: at which rung does the loss appear?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..model import Finding, Severity, counted, format_names

# A rung under the first share of the one before is a loss; under the second, 30% of the time is lost.
_LOSS, _GRAVE_LOSS = 0.8, 0.7

_ADVICE = {
    "loss-between-hosts": "Check the transport first: run it under hvd-mpirun, which shows whether the gradients "
    "travel by RDMA or TCP, and measure the links with `hvd-timeline doctor -- mpirun ...`.",
    "loss-inside-host": "Check the PCIe links with `hvd-timeline doctor`, peer-to-peer access with "
    "`nvidia-smi topo -m`, and whether CPUs and disks can feed that many ranks. 100% GPU use proves nothing: NCCL's "
    "waiting counts as use.",
    "loss-unplaced": "Add a rung that changes only one of the two, such as one full host.",
}
_PLACES = {
    "loss-between-hosts": "The loss is between hosts",
    "loss-inside-host": "The loss is inside the host",
    "loss-unplaced": "There is a loss, but these figures cannot tell whether inside the hosts or between them",
}


@dataclass(frozen=True, kw_only=True)
class Measurement:
    hosts: int
    ranks: int
    throughput: float
    host_names: list[str] = field(default_factory=list)
    seconds: float | None = None

    @property
    def per_rank(self) -> float:
        return self.throughput / self.ranks

    def __str__(self) -> str:
        where = self.host_names[0] if len(self.host_names) == 1 else counted(self.hosts, "host")
        return f"{counted(self.ranks, 'rank')} on {where}"


@dataclass(frozen=True, kw_only=True)
class Point:
    hosts: int
    host_names: list[str]
    ranks: int
    throughput: float
    speedup: float
    efficiency: float
    efficiency_vs_previous: float | None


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
            hosts=rung.hosts,
            host_names=rung.host_names,
            ranks=rung.ranks,
            throughput=rung.throughput,
            speedup=rung.throughput / rungs[0].throughput,
            efficiency=rung.per_rank / rungs[0].per_rank,
            efficiency_vs_previous=rung.per_rank / previous.per_rank if previous else None,
        )
        for rung, previous in pairs
    ]
    steps = [(rung, previous) for rung, previous in pairs if previous]
    losses = sorted([*_slow_hosts(rungs), *_losses(steps, rungs)], key=lambda loss: loss[0])
    findings = [finding for _, finding, _ in losses] + list(_longer_but_not_slower(steps))
    return Reading(points, findings, losses[0][2] if losses else None)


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
        return min(members + [size] * (size.hosts > 1 or not members), key=lambda other: other.per_rank)
    return size


def _hosts_alone(rungs: list[Measurement]) -> list[Measurement]:
    return list({rung.host_names[0]: rung for rung in rungs if len(rung.host_names) == 1}.values())


def _severity(share: float) -> Severity:
    return "critical" if share <= _GRAVE_LOSS else "warning"


def _figures(*rungs: Measurement) -> str:
    return "; ".join(f"{rung}: {rung.throughput:,.6g}" for rung in rungs)


def _slow_hosts(rungs: list[Measurement]) -> Iterator[tuple[float, Finding, Measurement]]:
    alone = sorted(_hosts_alone(rungs), key=lambda rung: rung.per_rank)
    peers = {rung.ranks: rung for rung in alone}  # the best of each size
    if slow := [rung for rung in alone if rung.per_rank < _LOSS * peers[rung.ranks].per_rank]:
        best = peers[slow[0].ranks]
        share = slow[0].per_rank / best.per_rank
        names = format_names([rung.host_names[0] for rung in slow])
        finding = Finding(
            id="slow-host",
            severity=_severity(share),
            summary=f"The loss is on {names}: alone, {slow[0].host_names[0]} reaches {share:.0%} of "
            f"{best.host_names[0]}.",
            evidence=[_figures(*slow[:4], best)],
            advice="Every job that includes it runs at its pace. Compare the hosts with `hvd-timeline doctor -- mpirun "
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
        same_load = rung.ranks * previous.hosts <= previous.ranks * rung.hosts or bool(rung.host_names)
        place = "loss-inside-host" if rung.hosts == 1 else "loss-between-hosts" if same_load else "loss-unplaced"
        speedup = rung.throughput / previous.throughput
        change = f"are slower than {previous} ({speedup:.2f}x)" if speedup < 1 else f"give {speedup:.2f}x of {previous}"
        finding = Finding(
            id=place,
            severity=_severity(share),
            summary=f"{_PLACES[place]}: {rung} {change}, {share:.0%} of ideal.",
            evidence=[
                _figures(previous, rung),
                f"against {rungs[0]}, efficiency is {rung.per_rank / rungs[0].per_rank:.0%}",
            ],
            advice=_ADVICE[place],
        )
        yield share, finding, rung


def _longer_but_not_slower(steps: list[tuple[Measurement, Measurement]]) -> Iterator[Finding]:
    for rung, previous in steps:
        if (
            rung.seconds
            and previous.seconds
            and rung.seconds > previous.seconds
            and rung.throughput > previous.throughput
        ):
            yield Finding(
                id="longer-not-slower",
                severity="note",
                summary=f"{rung} take longer than {previous}, but do more work: "
                f"{rung.throughput / previous.throughput:.2f}x the samples a second. That is no slowdown.",
                evidence=[f"{previous.seconds:,.6g} s, then {rung.seconds:,.6g} s"],
                advice="For a shorter epoch, give each rank its own share of the data.",
            )
            return
