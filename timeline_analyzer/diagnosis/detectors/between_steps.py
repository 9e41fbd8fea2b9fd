"""Work between the training steps that has collectives of its own, such as validation."""

from __future__ import annotations

from collections.abc import Iterator

from ...model import PHASES, Finding, counted, format_ms, format_names
from ..evidence import Evidence
from ..pricing import WARNING_SHARE
from ..rhythm import period_of

_WAITING_PHASES = [PHASES.index(phase) for phase in ("transfer", "copy", "queue", "negotiation")]


def detect(evidence: Evidence) -> Iterator[Finding]:
    if evidence.recording is None or evidence.replay is None or not evidence.recording.steps.interrupted.any():
        return
    training = evidence.replay.table.steps
    interrupted = evidence.recording.steps[evidence.recording.steps.interrupted]
    run_us = training.length_us.sum() + interrupted.length_us.sum()
    extra_us = interrupted.length_us.mean() - training.length_us.mean()
    usual_waiting_us = training.phase_us[:, _WAITING_PHASES].sum(axis=1).mean()
    waiting_us = max(interrupted.phase_us[:, _WAITING_PHASES].sum(axis=1).mean() - usual_waiting_us, 0)
    waits_much = waiting_us * len(interrupted) >= WARNING_SHARE * run_us

    period = period_of(interrupted.number)
    when = f"Every {period} steps" if period else f"Before {counted(len(interrupted), 'step')}"
    summary = (
        f"{when}, the job does {format_ms(extra_us / 1e3)} of other work with collectives of its own, such as "
        f"validation. That is {extra_us * len(interrupted) / run_us:.0%} of the run, and is left out of the step time."
    )
    advice = ""
    if waits_much:
        summary += " For much of that time, ranks wait for each other or for transfers."
        advice = (
            "Divide the validation among all ranks, and gather only its results. Write checkpoints in the background, "
            "or less often."
        )
    yield Finding(
        id="between-steps",
        severity="warning" if waits_much else "note",
        summary=summary,
        evidence=[
            f"it comes before step {format_names(interrupted.number.tolist())}",
            f"each time, {format_ms(waiting_us / 1e3)} of it are spent in communication",
        ],
        advice=advice,
    )
