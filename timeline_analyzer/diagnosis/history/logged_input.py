"""What a log's own figure for the wait for data explains."""

from __future__ import annotations

from dataclasses import replace

from msgspec import Struct

from ...core.finding_ids import FindingId
from ...core.units import format_ms
from ...recording.history import StepHistory
from ..faults import Explanation, Fault, Measured, Words
from ..job import Job
from ..pricing import NOTE_SHARE

_SLOWER_INPUT_ADVICE = (
    "Look at what changed for the data loader: data that is no longer cached, a busy disk or file server, "
    "a worker that has died, larger samples. Network options will not help."
)


class LoggedWait(Struct, frozen=True):
    ms: float

    def words(self, job: Job) -> Words:
        return Words(
            summary="The job waits for its input.",
            evidence=[
                f"by the log's own figure, a step waits {format_ms(self.ms)} for data",
                "the cost is lower if a GPU still works on the step before meanwhile",
            ],
            advice="Give the data loader more workers. If the hosts' cores are all busy, prepare the data beforehand. "
            "If they are not, move it to a faster disk. Network options will not help.",
        )


def lasting_wait(history: StepHistory) -> Fault | None:
    """The wait at the job's best level. What it waits longer at other times is a slowdown."""
    if history.input_waits is None or not (stretches := history.stretches()):
        return None
    best = min(stretches, key=lambda stretch: stretch.mean_ms)
    wait_ms = history.input_ms(best.steps) or 0
    if wait_ms < NOTE_SHARE * best.mean_ms:
        return None
    measured = Measured(best.mean_ms, best.mean_ms - wait_ms, gravest="warning", has_own_steps=True)
    return Fault(id=FindingId.INPUT_BOUND, facts=LoggedWait(wait_ms), measured=measured)


def because_of_input(slowdown: Fault, before_ms: float | None, now_ms: float | None, rise_ms: float) -> Fault | None:
    """The figures are the waits for data. None unless those explain most of the rise."""
    if before_ms is None or now_ms is None or now_ms - before_ms < rise_ms / 2:
        return None
    line = f"by the log's own figure, a step waits {format_ms(now_ms)} for data, up from {format_ms(before_ms)}"
    return replace(
        slowdown, cause="input", explanation=Explanation("The job waits for its data.", [line], _SLOWER_INPUT_ADVICE)
    )
