"""A program is compiled in mid-run, and the devices stand idle meanwhile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.units import counted, format_ms, format_names
from ....recording.profile import Compilation
from ....recording.steps import Steps
from ...evidence import Evidence
from ...faults import Fault, Measured, Words
from ...job import Job
from ...pricing import NOTE_SHARE

# A program is often compiled again for its second or third step, when its inputs have got their lasting form.
_FIRST_STEPS = 3
_ADVICE = (
    "Set JAX_EXPLAIN_CACHE_MISSES=1 to see why. Pad each batch to one of a few shapes, keep static arguments "
    "constant, and call jax.jit once, outside the loop. Network options will not help."
)


class Recompilation(Struct, frozen=True):
    compilations: Sequence[Compilation]
    steps: int  # of which they are a part

    def words(self, job: Job) -> Words:
        lost_ms = Counter[str]()
        for entry in self.compilations:
            lost_ms[f"`{entry.function}`" if entry.function else "a function"] += round(entry.ms)
        names = format_names([name for name, _ in lost_ms.most_common()], 3)
        numbers = list(dict.fromkeys(entry.step for entry in self.compilations))
        which = f"{'step' if len(numbers) == 1 else 'steps'} {format_names(list(map(str, numbers)))}"
        return Words(
            summary=f"The job compiles {names} in mid-run, in {len(numbers):,} of {counted(self.steps, 'step')}.",
            evidence=[f"that takes {format_ms(lost_ms.total())} in all, in {which}"],
            advice=_ADVICE,
        )


def detect(evidence: Evidence) -> Iterator[Fault]:
    if evidence.step_times and evidence.history:
        yield from _priced(evidence.step_times.compilations, evidence.history.steps)
    elif evidence.recording and evidence.profile:
        yield from _priced(evidence.profile.compilations, evidence.recording.steps[1:])


def _priced(compilations: Sequence[Compilation], steps: Steps) -> Iterator[Fault]:
    steps = steps[steps.number >= _FIRST_STEPS]
    if not len(steps):
        return
    first, last = int(steps.number[0]), int(steps.number[-1])
    compilations = [entry for entry in compilations if first <= entry.step <= last]
    total_ms, count = float(steps.end_us[-1] - steps.begin_us[0]) / 1e3, last - first + 1
    lost_ms = min(sum(entry.ms for entry in compilations), total_ms)
    if lost_ms and lost_ms >= NOTE_SHARE * total_ms:
        # Nothing shows that a single compilation comes again.
        is_single = len({entry.step for entry in compilations}) == 1
        without_ms = (total_ms - lost_ms) / count
        measured = Measured(
            total_ms / count, without_ms, gravest="warning" if is_single else "critical", has_own_steps=True
        )
        yield Fault(id=FindingId.RECOMPILATION, facts=Recompilation(compilations, count), measured=measured)
