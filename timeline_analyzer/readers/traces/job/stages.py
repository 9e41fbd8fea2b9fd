"""Finds a pipeline's stages and micro-batches, from who sends to whom."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ....recording.columns import Array
from ....recording.grouped import number_rows
from ....recording.roles import PIPELINE
from ....recording.work import Pipeline
from .calls import Calls
from .numbering import Numbered

# Sends that follow each other within this share of the usual distance carry one micro-batch's tensors.
_SAME_MICROBATCH_SHARE = 0.05


def find_pipeline(calls: Calls, done_us: Array, traces: Sequence[Numbered], lacks_ranks: bool) -> Pipeline | None:
    """`calls` are those of one step. `done_us` says when each one's transfer ended, on its rank's clock.

    A stage's first transfer comes from the stage before it, and it sends nothing until that has arrived.
    The first stage begins with a send. Ranks that pass data round a ring, or metrics to rank 0, do not fit that.
    """
    chosen = np.flatnonzero(calls.is_transfer & (calls.role == PIPELINE))
    sends, done_us = calls[chosen], done_us[chosen]
    parts = sends.of_each(len(traces))
    if any(rows.start == rows.stop for rows in parts):
        return None
    before: dict[int, int | None] = {}
    for trace, rows in zip(traces, parts, strict=True):
        own, first = sends[rows], int(done_us[rows].argmin())
        is_first_stage = bool(own.is_send[first])
        if not is_first_stage and (own.ready_us[own.is_send] < done_us[rows][first]).any():
            return None
        if calls.is_gradient.any() and (own.is_send.all() or not own.is_send.any()):
            return None
        before[trace.number] = None if is_first_stage else int(own.peer[first])

    stage = _depths(before)
    if stage is None:
        return _of_some_ranks(sends, parts, list(before.values())) if lacks_ranks else None
    leader = int(stage.argmin())
    last_stage = [trace.number for trace, own in zip(traces, stage, strict=True) if own == stage.max()]
    marked = traces[leader].rank.microbatches
    counted = _count_microbatches(sends[parts[leader]], last_stage if stage.max() > 1 else [])
    return Pipeline(stage, is_complete=not lacks_ranks, microbatches=marked or counted)


def _depths(before: dict[int, int | None]) -> Array | None:
    """Each rank's stage. None unless the ranks form chains of one length."""
    after = {earlier: rank for rank, earlier in before.items() if earlier is not None}
    depth: dict[int, int] = {}
    for first in (rank for rank, earlier in before.items() if earlier is None):
        rank, depth[first] = first, 0
        while rank in after:
            depth[after[rank]] = depth[rank] + 1
            rank = after[rank]
    widths = Counter(depth.values())
    if len(depth) < len(before) or len(widths) < 2 or len(set(widths.values())) > 1:
        return None
    return np.array([depth[rank] for rank in before])


def _of_some_ranks(sends: Calls, parts: list[slice], before: list[int | None]) -> Pipeline:
    """The stages' numbers are not known. Ranks whose transfers come in the same order are taken for one stage."""
    orders = [hash(sends.is_send[rows].tobytes()) for rows in parts]
    stage = number_rows(np.array([earlier is not None for earlier in before]), np.array(orders))
    return Pipeline(stage, is_complete=False, microbatches=0)


def _count_microbatches(first_stage: Calls, last_stage: list[int]) -> int:
    """An interleaved schedule passes each micro-batch round several times, and each further turn sends one back."""
    sends = first_stage[first_stage.is_send]
    is_back = np.isin(sends.peer, last_stage)
    return max(_count_bursts(sends.ready_us[~is_back]) - _count_bursts(sends.ready_us[is_back]), 0)


def _count_bursts(times_us: Array) -> int:
    gaps_us = np.diff(times_us)
    return int((gaps_us > _SAME_MICROBATCH_SHARE * gaps_us.mean()).sum()) + 1 if len(gaps_us) else len(times_us)
