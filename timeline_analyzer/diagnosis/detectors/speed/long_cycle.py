"""A cycle time so long that tensors wait for Horovod to wake up."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.settings import Settings
from ....core.units import format_ms
from ....recording.table import Cycle
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...job import Job
from ...pricing import may_be_large

_EVIDENCE = {
    "marks": "the timeline's cycle marks are {} apart",
    "setting": "HOROVOD_CYCLE_TIME sets a cycle of {}",
    "period": "collectives start only at multiples of {}; HOROVOD_TIMELINE_MARK_CYCLES=1 would confirm it",
}


class LongCycle(Struct, frozen=True):
    cycle: Cycle
    waits: int  # how often the program waits for Horovod in a step

    def words(self, job: Job) -> Words:
        length = format_ms(self.cycle.length_us / 1e3)
        looks = "seems to look" if self.cycle.source == "period" else "looks"
        times = "once" if self.waits == 1 else f"{self.waits} times"
        return Words(
            summary=f"Horovod {looks} for new tensors only every {length}.",
            evidence=[
                _EVIDENCE[self.cycle.source].format(length),
                f"the program waits for Horovod {times} per step, for up to a cycle each time",
            ],
            advice="Shorten the cycle (in ms). If it is that short already, then each cycle's messages are slow, "
            "or Horovod's thread lacks a core.",
            settings=Settings(env={"HOROVOD_CYCLE_TIME": "1"}),
        )


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay = evidence.replay
    if replay is None or replay.table.cycle.source not in _EVIDENCE:
        return
    table, cost = replay.table, replay.saving(without(Loss.CYCLE))
    if not may_be_large(cost, replay):
        return
    facts = LongCycle(table.cycle, waits=round(len(table.segments().step) / len(table.steps)))
    cure = Cure(without(Loss.CYCLE), is_suspicion=table.cycle.source == "period")
    yield Fault(id=FindingId.LONG_CYCLE, facts=facts, cure=cure)
