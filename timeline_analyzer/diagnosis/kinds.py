"""Every finding that `analyze` can give. A test holds the manual's list, and the detectors, to this one."""

from __future__ import annotations

from dataclasses import dataclass

from ..core.findings import Finding
from ..replay.scenario import Loss


@dataclass(frozen=True)
class FindingKind:
    explains: tuple[Loss, ...] = ()  # the lost time that such a finding accounts for
    is_fatal: bool = False  # the job did not merely run slowly


_PLAIN, _FATAL = FindingKind(), FindingKind(is_fatal=True)
_TRANSFERS = FindingKind(explains=(Loss.LINK, Loss.SLOW_PEER))

# These say that nothing is wrong, so they must hold for every step of the run.
ALL_CLEAR = ("compute-bound", "cycle-unknown")

KINDS = {
    "slow-transfer": FindingKind(explains=(Loss.LINK,)),
    "queue-stall": _TRANSFERS,
    "slow-peer": _TRANSFERS,
    "negotiation-delay": FindingKind(explains=(Loss.LATE_RANKS,)),
    "long-cycle": FindingKind(explains=(Loss.CYCLE,)),
    "unfused": FindingKind(explains=(Loss.CALLS,)),
    "sparse-allgather": FindingKind(explains=(Loss.GATHERS,)),
    "slow-steps": FindingKind(explains=(Loss.PAUSES, Loss.STALLS)),
    "input-bound": FindingKind(explains=(Loss.INPUT,)),
    "launch-bound": FindingKind(explains=(Loss.LAUNCHES,)),
    "cpu-starved": _PLAIN,
    "slowdown": _PLAIN,
    "between-steps": _PLAIN,
    "unexplained-wait": _PLAIN,
    "compute-bound": _PLAIN,
    "job-failed": _FATAL,
    "job-stopped": _PLAIN,
    "logged-error": _PLAIN,
    "stalled-rank": _FATAL,
    "no-progress": _FATAL,
    "completion-error": _FATAL,
    "no-transport": _FATAL,
    "separate-jobs": _FATAL,
    "tcp-fallback": _PLAIN,
    "tcp-in-use": _PLAIN,
    "transport-unknown": _PLAIN,
    "rdma-in-doubt": _PLAIN,
    "no-gpudirect": _PLAIN,
    "partial-gpudirect": _PLAIN,
    "wrong-interface": _PLAIN,
    "faster-interface": _PLAIN,
    "idle-ports": _PLAIN,
    "queues-rejected": _PLAIN,
    "rdma-driver-missing": _PLAIN,
    "rdma-device-missing": _PLAIN,
    "rdma-port-down": _PLAIN,
    "rdma-device-closed": _PLAIN,
    "libibverbs-missing": _PLAIN,
    "memlock-limit": _PLAIN,
    "bound-to-one-core": _PLAIN,
    "built-without-nccl": _PLAIN,
    "slow-pcie": _PLAIN,
    "cycle-unknown": _PLAIN,
    "too-few-steps": _PLAIN,
    "ranks-unknown": _PLAIN,
    "missing-ranks": _PLAIN,
    "traces-left-out": _PLAIN,
    "not-profiled": _PLAIN,
    "profiler-overhead": _PLAIN,
    "profiler-attached": _PLAIN,
    "unlike-the-run": _PLAIN,
    "damaged-timeline": _PLAIN,
    "damaged-log": _PLAIN,
    "several-jobs": _PLAIN,
    "open-negotiation": _PLAIN,
    "timeline-not-written": _PLAIN,
    "timeline-cut": _PLAIN,
    "timeline-dropped": _PLAIN,
    "earlier-attempts": _PLAIN,
    "incomplete-run": _PLAIN,
    "throughput-unknown": _PLAIN,
    "metric-not-found": _PLAIN,
}


def kind_of(finding: Finding) -> FindingKind:
    return KINDS.get(finding.id, _PLAIN)
