"""Sparse gradients, which travel by allgather."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.units import format_bytes
from ....recording.collective_kinds import ALLGATHER
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...job import Job
from ...pricing import is_large


class SparseGradients(Struct, frozen=True):
    bytes_per_step: float
    largest: str

    def words(self, job: Job) -> Words:
        return Words(
            summary="Sparse gradients travel by allgather, whose size grows with every rank that is added.",
            evidence=[f"{format_bytes(self.bytes_per_step)} are gathered in each step", f"the largest: {self.largest}"],
            advice="If that is more than the dense table's size, "
            "pass sparse_as_dense=True to Horovod's optimizer or tape.",
        )


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay, recording = evidence.replay, evidence.recording
    if replay is None or recording is None or recording.sparse_gradient is None:
        return
    if not is_large(replay.saved_ms(without(Loss.GATHERS)), replay):
        return
    rows = replay.table.own
    gathered_bytes = float(rows.bytes[rows.is_gradient & (rows.operation == ALLGATHER)].sum())
    facts = SparseGradients(gathered_bytes / len(replay.table.steps), recording.sparse_gradient)
    yield Fault(id=FindingId.SPARSE_ALLGATHER, facts=facts, cure=Cure(without(Loss.GATHERS)))
