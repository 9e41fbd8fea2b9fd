"""DDP's buckets are so large that their transfers begin only when the backward pass is nearly over."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.units import format_bytes, format_ms
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...job import Job
from ...pricing import is_large
from .repeated_reduction import NOT_REPEATED

# The buckets are to blame if smaller ones would gain this share of what the transfers cost. Else the link is.
_MOST_SHARE = 0.6
# With this many buckets, only a small part of the gradients is left when the backward pass ends.
_ENOUGH_BUCKETS = 8
# A smaller bucket's time is mostly latency, which each of its parts would pay again.
_SMALLEST_BYTES = 256 << 10


class LargeBucket(Struct, frozen=True):
    """Of the bucket that travels longest. A size is 0 where the traces do not give it."""

    bytes: float
    filling_ms: float
    transfer_ms: float
    bytes_of_all: float  # in a step

    def words(self, job: Job) -> Words:
        bucket = f"a bucket of {format_bytes(self.bytes)}" if self.bytes else "a bucket"
        fills, travels = format_ms(self.filling_ms), format_ms(self.transfer_ms)
        cap = f" to {self.bytes_of_all / _ENOUGH_BUCKETS / 2**20:.2g}" if self.bytes_of_all else ""
        return Words(
            summary="The gradients' buckets are too large, so their transfers hardly run beside the backward pass.",
            evidence=[f"{bucket} takes {fills} to fill, and only then travels for {travels}"],
            advice=f"Lower {job.context.framework.bucket_setting}{cap}. A single tensor is never split.",
        )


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
    facts = LargeBucket(
        bytes=float(rows.bytes[is_longest].mean()),
        filling_ms=float(buckets.filling_us[is_longest].mean()) / 1e3,
        transfer_ms=float(rows.link_us[is_longest].mean()) / 1e3,
        bytes_of_all=float(rows.bytes.sum()) / len(table.steps),
    )
    if 0 < facts.bytes < _SMALLEST_BYTES:
        return
    yield Fault(id=FindingId.NO_OVERLAP, facts=facts, cure=cure)
