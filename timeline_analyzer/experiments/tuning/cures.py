"""Which findings an option can cure, and which none can."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...analysis import Study
from ...core.finding_ids import FindingId
from ...core.findings import Finding
from ...core.settings import Settings
from ...launchers.launch import Launch
from ...store.sweep_record import Configuration
from ..configurations.grid import name_by_values
from .script_cures import script_cures

# Their settings change how the gradients travel. Other findings' settings only record more.
_CURABLE = (
    FindingId.TCP_FALLBACK,
    FindingId.RDMA_IN_DOUBT,
    FindingId.WRONG_INTERFACE,
    FindingId.FASTER_INTERFACE,
    FindingId.IDLE_PORTS,
    FindingId.LONG_CYCLE,
    FindingId.UNFUSED,
    FindingId.NO_GPUDIRECT,
    FindingId.PARTIAL_GPUDIRECT,
)
# Beside one of these, a search would tune a path that is about to be replaced.
_OF_THE_HOSTS = (
    FindingId.TCP_FALLBACK,
    FindingId.RDMA_DRIVER_MISSING,
    FindingId.RDMA_DEVICE_MISSING,
    FindingId.RDMA_PORT_DOWN,
    FindingId.RDMA_DEVICE_CLOSED,
    FindingId.LIBIBVERBS_MISSING,
    FindingId.BUILT_WITHOUT_NCCL,
    FindingId.SLOW_HOST,
    FindingId.SLOW_LINK,
    FindingId.SEPARATE_JOBS,
)
_OF_THE_RANKS = (
    FindingId.NEGOTIATION_DELAY,
    FindingId.UNEVEN_WORK,
    FindingId.GC_PAUSES,
    FindingId.UNBALANCED_PIPELINE,
    FindingId.PIPELINE_BUBBLE,
    FindingId.TENSOR_ACROSS_HOSTS,
    FindingId.REPEATED_REDUCTION,
    FindingId.NO_OVERLAP,
    FindingId.SLOW_PEER,
    FindingId.CPU_STARVED,
    FindingId.INPUT_BOUND,
    FindingId.LAUNCH_BOUND,
    FindingId.SLOW_PCIE,
    FindingId.SPARSE_ALLGATHER,
    FindingId.SLOW_STEPS,
    FindingId.SLOWDOWN,
    FindingId.BETWEEN_STEPS,
    FindingId.MEMLOCK_LIMIT,
)
BOUND = Finding(
    id=FindingId.BOUND_TO_ONE_CORE,
    severity="warning",
    summary="mpirun binds rank 0 to one core, which its training, its input and its communication share.",
    evidence=[],
    advice="Add `--bind-to none` to mpirun.",
)


@dataclass(frozen=True)
class Cure:
    fault: Finding
    change: Configuration
    hazard: str | None = None  # why it would change what the job computes


def cures_for(study: Study, checkup: Sequence[Finding], launch: Launch, applied: Configuration) -> Iterator[Cure]:
    """The transport comes first, and then the gravest fault. A faster interface is no cure for a job on RDMA."""
    findings = [*study.analysis.findings, *(checkup if study.analysis.transport.verdict != "rdma" else [])]
    for finding in findings:
        settings = finding.settings if launch.has_mca else Settings(env=finding.settings.env)
        if finding.id in _CURABLE and settings:
            change = Configuration(name="", settings=settings)
            yield Cure(finding, replace(change, name=name_by_values(change)))
    bound = next((finding for finding in findings if finding.id == BOUND.id), None)
    if (bound or study.context.rank0_on_one_core) and launch.unbound():
        yield Cure(bound or BOUND, Configuration(name="--bind-to none", unbinds=True))
    yield from (Cure(*cure) for cure in script_cures(study, applied))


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
    return any(finding.id == FindingId.COMPUTE_BOUND for finding in study.analysis.findings)
