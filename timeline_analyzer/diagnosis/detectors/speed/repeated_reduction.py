"""Gradients that are reduced after each accumulated pass, although only the update needs them."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.libraries import when_sharded
from ....core.units import format_bytes
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...job import Job
from ...pricing import is_large

NOT_REPEATED = without(Loss.REPEATS)


class Repeats(Struct, frozen=True):
    times: int  # for one update
    bytes: float  # each time; 0 where that is not known
    is_sharded: bool

    def words(self, job: Job) -> Words:
        gradients = f"{format_bytes(self.bytes)} of gradients" if self.bytes else "gradients"
        return Words(
            summary=f"The same {gradients} are reduced {self.times} times for one update, after every pass. "
            "Once is enough.",
            evidence=[f"{self.times} backward passes send collectives of the same sizes, with no update between them"],
            advice=when_sharded(job.context.framework, self.is_sharded).reducing_once,
        )


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay = evidence.replay
    if replay is None or not replay.table.is_repeated.any() or not is_large(replay.saved_ms(NOT_REPEATED), replay):
        return
    table = replay.table
    group = table.collectives.group[table.is_repeated][0]
    is_gradient = table.collectives.is_gradient & (table.collectives.group == group)
    is_needed = is_gradient & ~table.is_repeated
    times = round(is_gradient.sum() / max(is_needed.sum(), 1))
    size = float(table.collectives.whole_bytes[is_needed].sum()) / len(table.steps)
    facts = Repeats(times, size, table.gathers_weights)
    yield Fault(id=FindingId.REPEATED_REDUCTION, facts=facts, cure=Cure(NOT_REPEATED))
