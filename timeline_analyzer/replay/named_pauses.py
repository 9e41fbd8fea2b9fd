"""What checkpoints and evaluations cost. The light record shows the steps that have one."""

from __future__ import annotations

import numpy as np

from ..recording.columns import Array
from ..recording.phases import CHECKPOINT, EVALUATION, EVENTS, GC, PAUSES, PhaseRows

# A paused step is compared with this many usual ones around it.
_NEIGHBOURS = 9


def events_of(rows: PhaseRows, phase: int) -> Array:
    events: Array = rows.events[:, EVENTS.index(phase)]
    return events


def is_part_of_each_step(rows: PhaseRows, phase: int) -> bool:
    """Passes without gradients in most steps are a part of training, as a teacher's or a sampler's are."""
    return bool(2 * events_of(rows, phase).sum() > rows.count.sum())


def pause_costs_s(rows: PhaseRows) -> dict[int, Array]:
    """For checkpoints and for evaluations, what each row would gain without them.

    A single step is measured against its neighbours. So the cost also holds what no hook sees, such as ranks that
    gather their state, or a loader that starts anew. A sum of steps has only the slowest rank's own time.
    """
    timed_s = {phase: rows.work_s[:, :, phase].max(axis=1).astype(float) for phase in PAUSES}
    if is_part_of_each_step(rows, EVALUATION):
        timed_s[EVALUATION] = np.zeros(len(rows))
    both_s = timed_s[CHECKPOINT] + timed_s[EVALUATION]
    is_comparable = rows.is_plain & (rows.count == 1)
    paused, usual = np.flatnonzero(is_comparable & (both_s > 0)), np.flatnonzero(is_comparable & (both_s == 0))
    factor = np.ones(len(rows))
    if len(paused) and len(usual):
        length_s = rows.length_s - rows.work_s[:, :, GC].max(axis=1)
        width = min(_NEIGHBOURS, len(usual))
        firsts = np.clip(np.searchsorted(usual, paused) - width // 2, 0, len(usual) - width)
        usual_s = np.median(length_s[usual[firsts[:, None] + np.arange(width)]], axis=1)
        factor[paused] = np.maximum(length_s[paused] - usual_s, 0) / both_s[paused]
    return {phase: seconds * factor for phase, seconds in timed_s.items()}
