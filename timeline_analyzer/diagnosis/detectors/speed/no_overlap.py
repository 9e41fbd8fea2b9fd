"""DDP's buckets are so large that their transfers begin only when the backward pass is nearly over."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ....core.finding_ids import FindingId
from ....core.units import format_bytes, format_ms
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...pricing import is_large
from .repeated_reduction import NOT_REPEATED

# The buckets are to blame if smaller ones would gain this share of what the transfers cost. Else the link is.
_MOST_SHARE = 0.6
# With this many buckets, only a small part of the gradients is left when the backward pass ends.
_ENOUGH_BUCKETS = 8


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay = evidence.replay
    work = replay.table.work if replay else None
    if replay is None or work is None or not work.operations.filling_us.any():
        return
    cure = Cure(without(Loss.REPEATS, Loss.BUCKETS), after=NOT_REPEATED, is_suspicion=not work.input_elements.any())
    before_ms = replay.saved_ms(cure.after)
    gain_ms = replay.saved_ms(cure.scenario) - before_ms
    link_ms = replay.saved_ms(without(Loss.REPEATS, Loss.LINK)) - before_ms
    if not is_large(gain_ms, replay) or gain_ms < _MOST_SHARE * link_ms:
        return
    table, operations = replay.table, work.operations
    buckets = operations[(operations.filling_us > 0) & ~operations.is_repeated & (work.owner == work.owner[0])]
    if not len(buckets):
        return
    rows = table.collectives[buckets.collective]
    is_longest = rows.place == np.bincount(rows.place, rows.link_us).argmax()
    size, all_bytes = float(rows.bytes[is_longest].mean()), float(rows.bytes.sum()) / len(table.steps)
    bucket = f"a bucket of {format_bytes(size)}" if size else "a bucket"
    fills, travels = (format_ms(float(us[is_longest].mean()) / 1e3) for us in (buckets.filling_us, rows.link_us))
    cap = f" to {all_bytes / _ENOUGH_BUCKETS / 2**20:.2g}" if all_bytes else ""
    yield Fault(
        id=FindingId.NO_OVERLAP,
        words=Words(
            summary="The gradients' buckets are too large, so their transfers hardly run beside the backward pass.",
            evidence=[f"{bucket} takes {fills} to fill, and only then travels for {travels}"],
            advice=f"Lower DistributedDataParallel's bucket_cap_mb{cap}. A single tensor is never split.",
        ),
        cure=cure,
    )
