"""A cycle time so long that tensors wait for Horovod to wake up."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.settings import Settings
from ....core.units import format_ms
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...pricing import may_be_large

_EVIDENCE = {
    "marks": "the timeline's cycle marks are {} apart",
    "setting": "HOROVOD_CYCLE_TIME sets a cycle of {}",
    "period": "collectives start only at multiples of {}; HOROVOD_TIMELINE_MARK_CYCLES=1 would confirm it",
}


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay = evidence.replay
    if replay is None or replay.table.cycle.source not in _EVIDENCE:
        return
    table, cost = replay.table, replay.saving(without(Loss.CYCLE))
    if not may_be_large(cost, replay):
        return
    length, is_suspicion = format_ms(table.cycle.length_us / 1e3), table.cycle.source == "period"
    waits = round(len(table.segments().step) / len(table.steps))
    yield Fault(
        id=FindingId.LONG_CYCLE,
        words=Words(
            summary=f"Horovod {'seems to look' if is_suspicion else 'looks'} for new tensors only every {length}.",
            evidence=[
                _EVIDENCE[table.cycle.source].format(length),
                f"the program waits for Horovod {'once' if waits == 1 else f'{waits} times'} per step, "
                "for up to a cycle each time",
            ],
            advice="Shorten the cycle (in ms). If it is that short already, then each cycle's messages are slow, "
            "or Horovod's thread lacks a core.",
            settings=Settings(env={"HOROVOD_CYCLE_TIME": "1"}),
        ),
        cure=Cure(without(Loss.CYCLE), is_suspicion=is_suspicion),
    )
