"""Work between the training steps that has collectives of its own, such as validation."""

from __future__ import annotations

from msgspec import Struct

from ...core.finding_ids import FindingId
from ...core.units import counted, format_ms, format_names
from ...recording.steps import PHASES, Steps
from ..evidence import Evidence
from ..faults import Fault, Measured, Words
from ..job import Job
from ..pricing import CRITICAL_SHARE, WARNING_SHARE
from ..rhythm import period_of

_ADVICE = (
    "Divide the validation among all ranks, and gather only its results. Write checkpoints in the background, "
    "or less often."
)
_WAITING_PHASES = [PHASES.index(phase) for phase in ("transfer", "copy", "queue", "negotiation")]


class OtherWork(Struct, frozen=True):
    before_steps: list[int]
    period: int | None
    ms: float  # each time
    waiting_ms: float  # of that
    share: float  # of the run
    waits_much: bool
    is_a_fault: bool

    def words(self, job: Job) -> Words:
        when = f"Every {self.period} steps" if self.period else f"Before {counted(len(self.before_steps), 'step')}"
        summary = (
            f"{when}, the job does {format_ms(self.ms)} of other work with collectives of its own, such as "
            f"validation. That is {self.share:.0%} of the run, and is left out of the step time."
        )
        if self.waits_much:
            summary += " For much of that time, ranks wait for each other or for transfers."
        lines = [
            f"it comes before step {format_names(self.before_steps)}",
            f"each time, {format_ms(self.waiting_ms)} of it are spent in communication",
        ]
        return Words(summary, lines, _ADVICE if self.is_a_fault else "")


def share_between_steps(evidence: Evidence) -> float:
    """The share of the run that this work takes."""
    steps = _all_steps(evidence)
    training, interrupted = steps[steps.measured], steps[steps.interrupted]
    if not len(training) or not len(interrupted):
        return 0
    extra_us = interrupted.length_us.sum() - len(interrupted) * training.length_us.mean()
    return float(extra_us / (training.length_us.sum() + interrupted.length_us.sum()))


def _all_steps(evidence: Evidence) -> Steps:
    recording, history = evidence.recording, evidence.history
    if recording is None:
        return Steps.none()
    return history.steps if history and recording.dropped_bytes else recording.steps


def work_between_steps(evidence: Evidence, may_be_a_pause: bool = False) -> Fault | None:
    """Validation is work that the user wants. But from a critical share of the run, it may be priced like any pause."""
    share, steps = share_between_steps(evidence), _all_steps(evidence)
    if not share or evidence.replay is None:
        return None
    training, interrupted = steps[steps.measured], steps[steps.interrupted]
    run_us = training.length_us.sum() + interrupted.length_us.sum()
    extra_us = interrupted.length_us.mean() - training.length_us.mean()
    usual_waiting_us = training.phase_us[:, _WAITING_PHASES].sum(axis=1).mean()
    waiting_us = max(interrupted.phase_us[:, _WAITING_PHASES].sum(axis=1).mean() - usual_waiting_us, 0)
    waits_much = waiting_us * len(interrupted) >= WARNING_SHARE * run_us

    is_a_pause = may_be_a_pause and share >= CRITICAL_SHARE and not waits_much
    facts = OtherWork(
        before_steps=interrupted.number.tolist(),
        period=period_of(interrupted.number),
        ms=float(extra_us) / 1e3,
        waiting_ms=float(waiting_us) / 1e3,
        share=share,
        waits_much=bool(waits_much),
        is_a_fault=bool(waits_much) or is_a_pause,
    )
    if not is_a_pause:
        return Fault(id=FindingId.BETWEEN_STEPS, severity="warning" if waits_much else "note", facts=facts)
    step_ms = float(run_us) / (len(training) + len(interrupted)) / 1e3
    measured = Measured(step_ms, (1 - share) * step_ms, gravest="warning", has_own_steps=True)
    return Fault(id=FindingId.SLOW_STEPS, facts=facts, measured=measured)
