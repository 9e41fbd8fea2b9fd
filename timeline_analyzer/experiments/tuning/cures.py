"""Which findings an option can cure, and which none can."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...analysis import Study
from ...core.findings import Finding
from ...core.settings import Settings
from ...launchers.launch import Launch
from ...store.sweep_record import Configuration
from ..configurations.grid import name_by_values

# Their settings change how the gradients travel. Other findings' settings only record more.
_CURABLE = (
    *("tcp-fallback", "rdma-in-doubt", "wrong-interface", "faster-interface", "idle-ports"),
    *("long-cycle", "unfused", "no-gpudirect", "partial-gpudirect"),
)
# Beside one of these, a search would tune a path that is about to be replaced.
_OF_THE_HOSTS = (
    *("tcp-fallback", "rdma-driver-missing", "rdma-device-missing", "rdma-port-down", "rdma-device-closed"),
    *("libibverbs-missing", "built-without-nccl", "slow-host", "slow-link", "separate-jobs"),
)
_OF_THE_RANKS = (
    *("negotiation-delay", "slow-peer", "cpu-starved", "input-bound", "launch-bound", "slow-pcie"),
    *("sparse-allgather", "slow-steps", "slowdown", "between-steps", "memlock-limit"),
)
BOUND = Finding(
    id="bound-to-one-core",
    severity="warning",
    summary="mpirun binds rank 0 to one core, which its training, its input and its communication share.",
    evidence=[],
    advice="Add `--bind-to none` to mpirun.",
)


@dataclass(frozen=True)
class Cure:
    fault: Finding
    change: Configuration


def cures_for(study: Study, checkup: Sequence[Finding], launch: Launch) -> Iterator[Cure]:
    """The gravest fault comes first. A faster interface is no cure for a job on RDMA."""
    findings = [*study.analysis.findings, *(checkup if study.analysis.transport.verdict != "rdma" else [])]
    for finding in findings:
        settings = finding.settings if launch.has_mca else Settings(env=finding.settings.env)
        if finding.id in _CURABLE and settings:
            change = Configuration(name="", settings=settings)
            yield Cure(finding, replace(change, name=name_by_values(change)))
    bound = next((finding for finding in findings if finding.id == BOUND.id), None)
    if (bound or study.context.rank0_on_one_core) and launch.unbound():
        yield Cure(bound or BOUND, Configuration(name="--bind-to none", unbinds=True))


def incurable(findings: Sequence[Finding]) -> list[Finding]:
    return [
        finding
        for finding in findings
        if finding.severity != "note"
        and not finding.caused_by
        and (finding.id in _OF_THE_RANKS or finding.link_state == "lossy" or is_of_the_hosts(finding))
    ]


def is_of_the_hosts(finding: Finding) -> bool:
    return finding.id in _OF_THE_HOSTS and finding.severity != "note" and not finding.settings


def obstacle(study: Study, checkup: Sequence[Finding]) -> Finding | None:
    """What makes a search pointless: a fault of the hosts, or the gravest fault if no option can cure it."""
    findings = study.analysis.findings
    return next(iter([*filter(is_of_the_hosts, [*findings, *checkup]), *incurable(findings[:1])]), None)


def is_compute_bound(study: Study) -> bool:
    return any(finding.id == "compute-bound" for finding in study.analysis.findings)
