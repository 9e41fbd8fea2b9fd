"""All ranks wait for their input, from a DataLoader or from any other source."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.findings import Severity
from ....core.units import format_ms
from ....replay.lockstep import Lockstep
from ...evidence import Evidence
from ...faults import Fault, Words
from ...job import Job
from ...pricing import SUM_WARNING_SHARE, WARNING_SHARE, in_lockstep
from ..speed.input_bound import InputWait

# Any loop takes about this long between two steps, to clear its gradients and to fetch a batch that is ready.
_LEAST_MS = 2


class BeforeTheForwardPass(Struct, frozen=True):
    least_ms: float

    def words(self, job: Job) -> Words:
        return Words(
            summary="Before each forward pass, the ranks fetch input or do other work outside the model.",
            evidence=[
                f"in an average step, that takes {format_ms(self.least_ms)} or more, mostly outside any DataLoader"
            ],
            advice="Look at what the script does between the optimizer and the next forward pass. If it reads or "
            "prepares data, fetch the next batch in the background. Logging, or a frozen model that runs first, "
            "looks the same. Network options will not help.",
        )


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    lockstep = evidence.lockstep
    if lockstep is None or lockstep.input_ms < _LEAST_MS:
        return
    loader_ms, between_ms = lockstep.input_work_ms.T
    if loader_ms.sum() >= between_ms.sum():
        facts = InputWait(float(loader_ms.min()), is_in_loader=True, on_gpu=lockstep.record.on_gpu)
        if measured := in_lockstep(lockstep.input_ms, evidence.level_ms):
            yield Fault(id=FindingId.INPUT_BOUND, facts=facts, measured=measured)
    elif measured := in_lockstep(lockstep.input_ms, evidence.level_ms, _gravest(lockstep, evidence.level_ms)):
        yield Fault(id=FindingId.INPUT_BOUND, facts=BeforeTheForwardPass(float(between_ms.min())), measured=measured)


def _gravest(lockstep: Lockstep, step_ms: float) -> Severity:
    """Time outside a DataLoader may be compute that the job needs. On a GPU, only a profile shows whether it is."""
    has_grown = lockstep.input_rise_ms >= WARNING_SHARE * step_ms
    is_large = lockstep.input_ms >= SUM_WARNING_SHARE * step_ms and not lockstep.record.on_gpu
    return "warning" if has_grown or is_large else "note"
