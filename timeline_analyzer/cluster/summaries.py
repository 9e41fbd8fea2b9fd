"""Reduces a run's findings, or a report of `doctor`, to what they say of the hosts."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from ..analysis import Study
from ..core.finding_ids import FindingId
from ..core.findings import Finding
from ..diagnosis.checks.links import Link, link_findings
from ..launchers.pytorch.common import TORCH_LAUNCHERS
from ..logs.line import short_name
from ..store.host_summary import Basis, HostSummary, Kind, Trouble
from ..store.run import RECORD, RunRecord
from ..store.run_parts import parts_in

_OF_THE_SET_UP = (
    *(FindingId.TCP_FALLBACK, FindingId.RDMA_DRIVER_MISSING, FindingId.RDMA_DEVICE_MISSING, FindingId.RDMA_PORT_DOWN),
    *(FindingId.LIBIBVERBS_MISSING, FindingId.RDMA_DEVICE_CLOSED, FindingId.MEMLOCK_LIMIT, FindingId.SLOW_PCIE),
)
_OF_THE_HARDWARE = ("gpu", "cpu-clock", "other-processes", "stolen")
_HARDWARE_ERRORS = ("gpu-hardware", "port-event", "device-event")
# The rank that logs one of these has only lost touch with another.
_OF_THE_NETWORK = (
    *("retries-exhausted", "transfer-flushed", "transfer-failed", "fabric-transfer", "fabric-closed", "host-lost"),
    *("cannot-connect", "cannot-connect-rdma", "ucx-unreachable", "rendezvous", "launch-failed", "peer-gone"),
    *("nccl-error", "watchdog-stuck", "store-timeout"),
)
# No host causes these.
_OF_THE_USER = (
    *("cancelled", "time-limit", "scheduler-refused", "too-few-slots", "ranks-differ", "ranks-misnumbered"),
    *("preempted", "terminated", "hung-up", "evicted", "graph-changed", "no-backend"),
    *("unused-parameters", "reduced-twice", "nccl-setting", "different-collectives", "different-tensors", "deadlock"),
)
_WITHOUT_A_HOSTFILE = ("srun", *(name for name in TORCH_LAUNCHERS if name != "deepspeed"))


def summary_of_run(study: Study, folder: Path) -> HostSummary:
    record, evidence = study.record, study.diagnosis.evidence
    assert record
    host_of_rank, parts = evidence.host_of_rank, parts_in(folder)
    hosts = _hosts_of([host_of_rank[rank] for rank in sorted(host_of_rank)], study)
    has_steps = evidence.replay is not None or evidence.phases is not None
    owner = os.stat(next(iter(parts), folder) / RECORD).st_uid
    return HostSummary(
        id=record.id,
        time=record.began_s or 0,
        job=hashlib.sha256(ascii((owner, _program_of(record))).encode()).hexdigest()[:12],
        hosts=hosts,
        slots=study.context.ranks // len(hosts) if hosts and study.context.ranks else None,
        has_hostfile=record.launcher not in _WITHOUT_A_HOSTFILE,
        shows_speed=has_steps and len(hosts) > 1,
        parts=len(parts),
        troubles=tuple(dict.fromkeys(_troubles(study.analysis.findings, hosts, study))),
    )


def _hosts_of(with_ranks: list[str], study: Study) -> tuple[str, ...]:
    """The hosts' own names count. The command may give addresses, but only it knows a host that never answered."""
    given = study.record.hosts if study.record else []
    own = dict.fromkeys([*with_ranks, *(host.name for host in study.hosts)])
    by_short_name = {short_name(name): name for name in own}
    known = [by_short_name.get(short_name(name), name) for name in given]
    if set(own) <= set(known):
        return tuple(dict.fromkeys([*with_ranks, *known] if len(set(with_ranks)) == len(known) else known))
    return tuple(own)


def _program_of(record: RunRecord) -> str:
    """Its arguments and its hosts change from run to run."""
    scripts = [word for word in record.command if word.endswith((".py", ".sh"))]
    modules = [word for flag, word in zip(record.command, record.command[1:], strict=False) if flag == "-m"]
    return os.path.basename(next(iter([*scripts[-1:], *modules[-1:]]), ""))


def _troubles(findings: Sequence[Finding], hosts: tuple[str, ...], study: Study) -> Iterator[Trouble]:
    by_short_name = {short_name(name): name for name in hosts}
    job = study.diagnosis.evidence.job
    for finding in findings:
        if finding.severity == "note" or finding.caused_by or not (meaning := _meaning(finding)):
            continue
        kind, basis = meaning
        names = (by_short_name.get(short_name(name)) for name in finding.hosts or job.hosts_of(finding.ranks))
        named = tuple(sorted(set(filter(None, names))))
        if kind == "link":
            yield from _of_links(named, hosts, study)
        elif basis != "among" and named and (2 * len(named) <= len(hosts) or (basis, len(hosts)) == ("host", 1)):
            yield Trouble(kind, basis, named)
        elif kind != "set-up" and len(hosts) > 1:  # what most hosts lack is the site's way
            yield Trouble(kind, "among", hosts)


def _meaning(finding: Finding) -> tuple[Kind, Basis] | None:
    if finding.cause in _OF_THE_USER:
        return None
    if finding.id in _OF_THE_SET_UP:
        return "set-up", "proved"
    if finding.link_state or finding.id in (FindingId.SLOW_TRANSFER, FindingId.FASTER_INTERFACE):
        return "link", "host"
    if finding.id in (FindingId.SLOW_HOST, FindingId.CPU_STARVED):
        return "compute", "host" if finding.cause in _OF_THE_HARDWARE else "rank"
    if finding.id in (FindingId.NEGOTIATION_DELAY, FindingId.SLOW_PEER, FindingId.SLOWDOWN, FindingId.QUEUE_STALL):
        return "late", "rank"
    if finding.id in (FindingId.STALLED_RANK, FindingId.NO_PROGRESS):
        return "hang", "rank"
    if finding.id in (FindingId.JOB_FAILED, FindingId.COMPLETION_ERROR):
        if finding.cause in _OF_THE_NETWORK:
            return "death", "among"
        return "death", "host" if finding.cause in _HARDWARE_ERRORS else "rank"
    return None


def _of_links(named: tuple[str, ...], hosts: tuple[str, ...], study: Study) -> Iterator[Trouble]:
    """A finding also names the hosts on both sides of a slow path. Only those whose own link is slow count as named."""
    own = {host for paths in study.diagnosis.slow_paths for host in paths.blame.hosts}
    if placed := tuple(host for host in named if host in own):
        yield Trouble("link", "host", placed)
    rest = tuple(host for host in named if host not in own)
    if len(hosts) > 1 and (rest or not placed):
        yield Trouble("link", "among", rest if len(rest) > 1 else hosts)


class _Named(msgspec.Struct):
    name: str


class _Link(msgspec.Struct):
    source: str = msgspec.field(name="from")
    to: str
    gbit_s: float


class _Finding(msgspec.Struct):
    id: str
    severity: str
    cause: str | None = None
    hosts: list[str] = []


class _Report(msgspec.Struct):
    hosts: list[_Named]
    links: list[_Link]
    findings: list[_Finding]
    time: datetime | None = None
    speeds: list[Any] | None = None


def summary_of_check(text: str, saved_at_s: float) -> HostSummary:
    """Of `doctor --format json`. Raises ValueError for any other text."""
    report = msgspec.json.decode(text, type=_Report)
    hosts, findings = tuple(host.name for host in report.hosts), report.findings
    is_proved = report.speeds is not None
    if not is_proved:  # release 1.0 measured each link once, and did not name a slow one's host in `hosts`
        links = [Link(link.source, link.to, link.gbit_s, 0, []) for link in report.links if link.gbit_s > 0]
        findings = [finding for finding in findings if finding.id not in (FindingId.SLOW_HOST, FindingId.SLOW_LINK)]
        findings += [_Finding(one.id, one.severity, one.cause, one.hosts) for one in link_findings(links, [])]
    troubles = []
    for finding in (finding for finding in findings if finding.severity != "note"):
        named = tuple(host for host in hosts if host in finding.hosts)
        if finding.id == FindingId.SLOW_HOST:
            kind: Kind = "link" if finding.cause == "link" else "compute"
            troubles.append(Trouble(kind, "proved", named))
        elif finding.id == FindingId.SLOW_LINK:
            troubles.append(Trouble("link", "among", named))
        elif finding.id in _OF_THE_SET_UP and 2 * len(named) <= len(hosts):
            troubles.append(Trouble("set-up", "proved", named))
    return HostSummary(
        id=hashlib.sha256(msgspec.json.encode([hosts, report.links, report.speeds])).hexdigest(),
        time=report.time.timestamp() if report.time else saved_at_s,
        job="doctor",
        is_check=True,
        hosts=hosts,
        shows_speed=bool(report.links),
        troubles=tuple(trouble for trouble in troubles if trouble.hosts),
    )
