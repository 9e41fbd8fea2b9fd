"""Sparse gradients, which travel by allgather."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.findings import Finding
from ....core.units import format_bytes
from ....recording.collective_kinds import ALLGATHER
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...pricing import is_large, priced


def detect(evidence: Evidence) -> Iterator[Finding]:
    replay, recording = evidence.replay, evidence.recording
    if replay is None or recording is None or recording.sparse_gradient is None:
        return
    cost = replay.saving(without(Loss.GATHERS))
    if not is_large(cost.ms, replay):
        return
    rows = replay.table.own
    gathered_bytes = rows.bytes[rows.is_gradient & (rows.operation == ALLGATHER)].sum() / len(replay.table.steps)
    finding = Finding(
        id=FindingId.SPARSE_ALLGATHER,
        severity="note",
        summary="Sparse gradients travel by allgather, whose size grows with every rank that is added.",
        evidence=[
            f"{format_bytes(gathered_bytes)} are gathered in each step",
            f"the largest: {recording.sparse_gradient}",
        ],
        advice="If that is more than the dense table's size, pass sparse_as_dense=True to Horovod's optimizer or tape.",
    )
    yield priced(finding, cost, replay)
