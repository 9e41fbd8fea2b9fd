"""Notes on what a timeline could not show."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.frameworks import Framework
from ....core.units import counted
from ....recording.recording import Damage, Recording
from ...evidence import Evidence
from ...faults import Fault, Words, note
from ...pricing import FEW_STEPS
from ..hosts.starved_start import detect as detect_starved_start

_PLACES_SHOWN = 4

_DAMAGE = {
    "wrong-time": "a record with an impossible time",
    "lost-begin": "an end whose begin is missing",
    "lost-end": "a begin whose end is missing",
    "restart": "the clock restarts (an earlier hvd.init()'s records, or two files joined); only what follows is read",
}


def detect(evidence: Evidence) -> Iterator[Fault]:
    recording, ranks = evidence.recording, evidence.context.ranks
    if recording is None:
        return
    steps = recording.steps
    if recording.damage:
        lost = recording.damaged_records
        yield Fault(
            id=FindingId.DAMAGED_TIMELINE,
            facts=Words(
                summary=f"The timeline is damaged in {counted(len(recording.damage), 'place')}"
                + (f", and {counted(lost, 'record')} could not be read" if lost else "")
                + ". Steps that this touches are left out.",
                evidence=[_describe(place, recording) for place in _worst_first(recording.damage)[:_PLACES_SHOWN]],
                advice="Record on a local disk, as hvd-mpirun does.",
            ),
        )
    measured = int(steps.measured.sum())
    if measured < FEW_STEPS:
        if recording.is_window:
            summary, advice = _too_few_profiled(recording, measured, evidence.context.framework)
        elif len(steps):
            summary = f"Only {counted(measured, 'step')} after warm-up could be measured: too few to trust a diagnosis."
            advice = "Record at least 20 steps."
        else:
            summary = "The timeline holds no whole training step, so nothing can be said about step time."
            advice = _advice_without_steps(evidence)
        held = [f"it holds {counted(recording.collectives, 'collective')}"]
        yield Fault(id=FindingId.TOO_FEW_STEPS, facts=Words(summary, held, advice))
    if measured and ranks is None and not recording.profile:
        summary = "The timeline does not show how many ranks there were, so bandwidth is unknown."
        yield note(FindingId.RANKS_UNKNOWN, summary, "Give --ranks.")


def _advice_without_steps(evidence: Evidence) -> str:
    context = evidence.context
    if context.exit_code or any(detect_starved_start(evidence)):
        return ""  # another finding says why
    if context.ranks == 1:
        return "With one rank, TensorFlow skips the allreduce: record two or more."
    if context.was_stopped or context.is_running:
        return "Let the job run for 20 steps. If it has, check that the optimizer or tape is wrapped by Horovod."
    return "Record at least 20 steps, and check that the optimizer or tape is wrapped by Horovod."


def _too_few_profiled(recording: Recording, measured: int, framework: Framework) -> tuple[str, str]:
    advice = "Profile ten steps or more, as `hvd-timeline run` does."
    if measured:
        return f"Only {counted(measured, 'step')} could be measured, so each finding is only a suspicion.", advice
    if recording.collectives:
        return "The traces hold no whole step with all its collectives, so they cannot show where time is lost.", advice
    advice = f"Record a job with two ranks or more. {framework.how_to_get_collectives}"
    return "The traces hold no collective, so they show nothing about communication.", advice


def _worst_first(damage: list[Damage]) -> list[Damage]:
    return sorted(damage, key=lambda place: (place.kind.startswith("lost"), -place.records))


def _describe(place: Damage, recording: Recording) -> str:
    when = f"{(place.at_us - recording.begin_us) / 1e6:.3f} s in"
    if place.kind != "unreadable":
        return f"{when}: {_DAMAGE[place.kind]}"
    records = "1 record" if place.records == 1 else f"about {place.records:,} records"
    return f"{when}, at byte {place.byte:,}: {records} unreadable"
