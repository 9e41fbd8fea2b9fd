"""What some findings mean for the rest of a diagnosis."""

from __future__ import annotations

from msgspec import Struct

from ..core.finding_ids import FindingId
from ..core.findings import Finding
from ..replay.scenario import Loss
from .faults import Fault


class FindingKind(Struct, frozen=True):
    explains: tuple[Loss, ...] = ()  # the lost time that such a finding accounts for
    is_fatal: bool = False  # the job did not merely run slowly


_PLAIN, _FATAL = FindingKind(), FindingKind(is_fatal=True)
_TRANSFERS = FindingKind(explains=(Loss.LINK, Loss.SLOW_PEER))

# These say that nothing is wrong, so they must hold for every step of the run.
ALL_CLEAR = (FindingId.COMPUTE_BOUND, FindingId.CYCLE_UNKNOWN)

_KINDS: dict[str, FindingKind] = {
    FindingId.SLOW_TRANSFER: FindingKind(explains=(Loss.LINK,)),
    FindingId.QUEUE_STALL: _TRANSFERS,
    FindingId.SLOW_PEER: _TRANSFERS,
    FindingId.NEGOTIATION_DELAY: FindingKind(explains=(Loss.LATE_RANKS,)),
    FindingId.SLOW_HOST: FindingKind(explains=(Loss.LATE_RANKS,)),
    FindingId.UNEVEN_WORK: FindingKind(explains=(Loss.LATE_RANKS,)),
    FindingId.UNBALANCED_PIPELINE: FindingKind(explains=(Loss.STAGES,)),
    FindingId.TENSOR_ACROSS_HOSTS: FindingKind(explains=(Loss.LINK,)),
    FindingId.REPEATED_REDUCTION: FindingKind(explains=(Loss.REPEATS,)),
    FindingId.NO_OVERLAP: FindingKind(explains=(Loss.BUCKETS,)),
    FindingId.LONG_CYCLE: FindingKind(explains=(Loss.CYCLE,)),
    FindingId.UNFUSED: FindingKind(explains=(Loss.CALLS,)),
    FindingId.SPARSE_ALLGATHER: FindingKind(explains=(Loss.GATHERS,)),
    FindingId.SLOW_STEPS: FindingKind(explains=(Loss.PAUSES, Loss.STALLS)),
    FindingId.INPUT_BOUND: FindingKind(explains=(Loss.INPUT,)),
    FindingId.LAUNCH_BOUND: FindingKind(explains=(Loss.LAUNCHES,)),
    FindingId.JOB_FAILED: _FATAL,
    FindingId.STALLED_RANK: _FATAL,
    FindingId.NO_PROGRESS: _FATAL,
    FindingId.COMPLETION_ERROR: _FATAL,
    FindingId.NO_TRANSPORT: _FATAL,
    FindingId.SEPARATE_JOBS: _FATAL,
}


def kind_of(found: Fault | Finding) -> FindingKind:
    return _KINDS.get(found.id, _PLAIN)
