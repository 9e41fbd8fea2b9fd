"""Sparse gradients, which travel by allgather."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.units import format_bytes
from ....recording.collective_kinds import ALLGATHER
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...pricing import is_large


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay, recording = evidence.replay, evidence.recording
    if replay is None or recording is None or recording.sparse_gradient is None:
        return
    if not is_large(replay.saved_ms(without(Loss.GATHERS)), replay):
        return
    rows = replay.table.own
    gathered_bytes = rows.bytes[rows.is_gradient & (rows.operation == ALLGATHER)].sum() / len(replay.table.steps)
    yield Fault(
        id=FindingId.SPARSE_ALLGATHER,
        words=Words(
            summary="Sparse gradients travel by allgather, whose size grows with every rank that is added.",
            evidence=[
                f"{format_bytes(gathered_bytes)} are gathered in each step",
                f"the largest: {recording.sparse_gradient}",
            ],
            advice="If that is more than the dense table's size, "
            "pass sparse_as_dense=True to Horovod's optimizer or tape.",
        ),
        cure=Cure(without(Loss.GATHERS)),
    )
