"""What is known of a job's pauses, and the words for that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from ...core.units import counted, format_ms, format_names, format_ranks
from ...recording.profile import ProfiledPause
from ..faults import Words
from ..job import Job

PAUSE_ADVICE = (
    "Look at what the job does in those steps: checkpoints, evaluation, a new epoch's shuffle, a stalled input "
    "pipeline, garbage collection. Network options will not help."
)
STALL_ADVICE = (
    "Look for what shares the link or the hosts' cores at those times: other jobs, checkpoints to a network disk, "
    "packet loss."
)
_RHYTHM_ADVICE = (
    "Look at what the job does in those steps. Write checkpoints in the background, or less often. "
    "Evaluate less often, or on all ranks. Network options will not help."
)
_NO_CHECKPOINT_ADVICE = (
    "Look at what the job does in those steps: a new epoch, a stalled input pipeline, logging, or saving and "
    "evaluating in a way of its own. Network options will not help."
)
_UNKNOWN_ADVICE = (
    "Look at what happens in those steps: checkpoints, evaluation, a new epoch's shuffle, a stalled input pipeline, "
    "garbage collection, other load on the hosts or the link."
)
_WHERE = {
    "input": "between the optimizer and the next forward pass",
    "forward": "in forward passes",
    "backward": "in the backward pass",
    "optimizer": "in the optimizer",
}
_STEPS_SHOWN = 6

# Where the pauses' time goes: to a rank's own work, to transfers, or to a wait for ranks that have no trace.
Place = Literal["work", "transfers", "untraced"]


class Period(Struct, frozen=True):
    steps: int
    is_rough: bool


class Pauses(Struct, frozen=True, kw_only=True):
    # Of the pauses that cost most:
    steps: list[int]
    are_steps_exact: bool  # otherwise each number is the last of several steps that were timed together
    mean_ms: float
    period: Period | None
    profiled: Sequence[ProfiledPause]
    place: Place | None
    ranks: list[int]  # that the others wait for

    shorter: int  # how many other pauses there are
    timed_steps: int
    lost_ms: float  # in the whole run
    run_ms: float
    is_timed_only: bool  # most steps are known only by their length
    is_cpu_time: bool  # the GPU's own times are not known
    skips_steps: bool  # the log timed only some steps
    shows_checkpoints: bool  # the recorder would have named a usual checkpoint or evaluation, and saw none here

    def words(self, job: Job) -> Words:
        summary = self._summary()
        if self.ranks:
            summary += f" The others wait for {job.with_hosts(self.ranks)}."
        return Words(summary, list(self._evidence()), self._advice(job))

    def _summary(self) -> str:
        length, timed = format_ms(self.mean_ms), counted(self.timed_steps, "timed step")
        if self.period:
            every = f"{'about every' if self.period.is_rough else 'every'} {self.period.steps:,} steps"
            guess = "" if self.shows_checkpoints else ", as for a checkpoint or an evaluation"
            return f"The job pauses for {length} {every}{guess}."
        if len(self.steps) == 1:
            return f"The job pauses once in {timed}, for {length}."
        return f"The job pauses {len(self.steps):,} times in {timed}, for {length} on average."

    def _evidence(self) -> Iterator[str]:
        where = "in" if self.are_steps_exact else "in or shortly before"
        numbers = format_names([f"{number}" for number in self.steps], _STEPS_SHOWN)
        yield f"it pauses {where} {'step' if len(self.steps) == 1 else 'steps'} {numbers}"
        if self.shorter:
            yield f"the cost also holds {counted(self.shorter, 'shorter pause')}"
        usual = format_ms((self.run_ms - self.lost_ms) / self.timed_steps)
        lost, run = format_ms(self.lost_ms), format_ms(self.run_ms)
        yield f"the pauses take {lost} of {run}; without them, a step takes {usual}"
        yield from map(_in_the_profile, self.profiled)
        if self.skips_steps:
            yield "the steps between the log's lines were not timed, so the true cost may be another"
        if self.is_cpu_time:
            yield "these are the CPU's times: a step that reads a result also waits for earlier steps' kernels"
        if self.place == "transfers" and not self.is_timed_only:
            yield "most of the extra time is spent in communication"

    def _advice(self, job: Job) -> str:
        if self.place == "transfers":
            return STALL_ADVICE
        if self.shows_checkpoints and self.place == "work":
            return _NO_CHECKPOINT_ADVICE
        if self.place == "untraced" or not self.period:
            return PAUSE_ADVICE if self.place == "work" else _UNKNOWN_ADVICE
        if not self.is_timed_only or self.profiled or job.has_only_logged_steps:
            return _RHYTHM_ADVICE
        step = next(step for step in self.steps if step >= min(max(self.steps), 10))
        how = f"To see which rank pauses, profile one: `run --profile-steps {max(step - 6, 1)}:{step + 6}`."
        return f"{_RHYTHM_ADVICE} {how}"


def _in_the_profile(pause: ProfiledPause) -> str:
    if pause.ranks and pause.phase:
        verb = "spends" if len(pause.ranks) == 1 else "spend"
        return f"in step {pause.step}, {format_ranks(pause.ranks)} {verb} that time {_WHERE[pause.phase]}"
    return f"in step {pause.step}, the recorded ranks wait in a collective"
