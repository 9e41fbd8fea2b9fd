"""Where a whole run's time went, from the launcher's start to its end. These are also the fields of `wall_time`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..core.finding_ids import FindingId
from ..recording.history import StepHistory
from ..recording.step_times import Starts
from .diagnose import Diagnosis
from .faults import Fault
from .history.between_steps import share_between_steps
from .history.named_pauses import NamedPauses

# If the steps seem to lie further outside the run than this share of it, the hosts' clocks disagree.
_CLOCK_SHARE, _CLOCK_S = 0.02, 2.0


@dataclass(frozen=True)
class WallPart:
    what: str  # "start-up", "steps", "checkpoint", "evaluation", "restarts", "profiler", "end", or a finding's id
    seconds: float
    words: str  # they complete "40% went to ..."


@dataclass(frozen=True)
class WallTime:
    seconds: float
    parts: list[WallPart]  # they add up to the run


def wall_time(
    diagnosis: Diagnosis, began_s: float, seconds: float, starts: Starts | None, has_restarted: bool
) -> WallTime | None:
    """`began_s` is a time of day. None if no step is known by its time of day."""
    history = diagnosis.evidence.history
    if history is None or history.epoch_us is None or not history.steps.measured.any():
        return None
    first_s = starts.own_s if starts else (history.epoch_us + int(history.steps.begin_us[0])) / 1e6
    stepping_s = (history.epoch_us + int(history.steps.end_us[-1])) / 1e6 - first_s
    if not 0 < stepping_s <= seconds + _CLOCK_S:  # a clock was set meanwhile
        return None
    stepping_s = min(stepping_s, seconds)
    before_s, after_s = first_s - began_s, began_s + seconds - first_s - stepping_s

    parts = list(_outside_the_steps(before_s, after_s, seconds, first_s, starts, has_restarted))
    inside = list(_inside_the_steps(diagnosis, history, stepping_s))
    # Faults can overlap, and their costs are estimates.
    factor = min(stepping_s / max(sum(part.seconds for part in inside), 1e-9), 1)
    parts += [WallPart(part.what, factor * part.seconds, part.words) for part in inside]
    steps = WallPart("steps", seconds - sum(part.seconds for part in parts), "the steps themselves")
    return WallTime(seconds, [part for part in (steps, *parts) if part.seconds > 0])


def _outside_the_steps(
    before_s: float, after_s: float, seconds: float, first_s: float, starts: Starts | None, has_restarted: bool
) -> Iterator[WallPart]:
    outside_s = max(before_s + after_s, 0)
    if min(before_s, after_s) < -max(_CLOCK_SHARE * seconds, _CLOCK_S):
        yield WallPart("start-up", outside_s, "the start-up and the end")
        return
    before_s = min(max(before_s, 0), outside_s)
    earlier = [(first, last) for first, last in (starts.others_s if starts else []) if first < first_s]
    since_the_first_s = min(first_s - min((first for first, _ in earlier), default=first_s), before_s)
    restarts_s = max(since_the_first_s - sum(last - first for first, last in earlier), 0)
    words = "the start-up and earlier attempts" if has_restarted else "the start-up"
    yield WallPart("start-up", before_s - since_the_first_s, words)
    yield WallPart("restarts", restarts_s, "a restart" if len(earlier) == 1 else f"{len(earlier):,} restarts")
    yield WallPart("end", outside_s - before_s, "the time after the last step")


def _inside_the_steps(diagnosis: Diagnosis, history: StepHistory, stepping_s: float) -> Iterator[WallPart]:
    evidence = diagnosis.evidence
    for kind in diagnosis.pauses:
        yield WallPart("checkpoint" if kind.is_checkpoint else "evaluation", kind.seconds, kind.in_words())
    causes = [fault for fault in diagnosis.faults if fault.cost_ms_per_step and not fault.caused_by]
    for fault in causes:
        if not isinstance(fault.facts, NamedPauses):
            yield WallPart(fault.id.value, _lost_s(fault, history), f"the fault {fault.id.value}")
    if any(fault.id == FindingId.BETWEEN_STEPS for fault in diagnosis.faults):
        yield WallPart("evaluation", share_between_steps(evidence) * stepping_s, "work between the steps")
    if evidence.step_times:
        yield WallPart("profiler", evidence.step_times.pause_ms / 1e3, "our profiler")


def _lost_s(fault: Fault, history: StepHistory) -> float:
    onset, steps = fault.onset, history.steps
    first = steps.number[0] if onset.from_step is None else onset.from_step
    stop = steps.number[-1] + 1 if onset.until_step is None else onset.until_step
    count = onset.steps if onset.stretches > 1 else stop - first
    elsewhere_ms = sum(other.cost_ms * (other.stop_step - other.first_step) for other in onset.elsewhere)
    return float((fault.cost_ms_per_step or 0) * count + elsewhere_ms) / 1e3
