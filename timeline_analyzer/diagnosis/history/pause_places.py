"""What the light record shows of a pause that is no checkpoint and no evaluation: its ranks, and its phase."""

from __future__ import annotations

import numpy as np

from ...recording.columns import Array
from ...recording.phases import BACKWARD, FORWARD, GC, INPUT, OPTIMIZER, PhaseRecord
from ...recording.profile import WORK_PHASES, ProfiledPause

# Uneven batches are no pauses. They show as at least this many slow steps, and no rank has the second share of them.
_FEWEST_TURNS, _ONE_RANKS_SHARE = 4, 0.8
# Only this many pauses are located.
_MOST_LOCATED = 2_000


def locate_pauses(record: PhaseRecord, numbers: Array) -> list[ProfiledPause]:
    """Of those of these steps that have a row of their own."""
    if not len(numbers):
        return []
    singles = record.rows[record.rows.count == 1]
    is_paused = np.isin(singles.number, numbers)
    usual = singles[singles.is_plain & ~is_paused][-_MOST_LOCATED:]
    paused = singles[is_paused][:_MOST_LOCATED]
    if not len(usual):
        return []
    more_s = _by_phase(paused.work_s - np.median(usual.work_s, axis=0))
    pauses_s = paused.length_s - np.median(usual.length_s)
    located = []
    for number, pause_s, of_ranks_s in zip(paused.number.tolist(), pauses_s.tolist(), more_s, strict=True):
        is_working = of_ranks_s.sum(axis=1) >= pause_s / 2
        phase = WORK_PHASES[int(of_ranks_s[is_working].sum(axis=0).argmax())] if is_working.any() else "transfer"
        located.append(
            ProfiledPause(step=number, ms=1e3 * pause_s, ranks=record.ranks[is_working].tolist(), phase=phase)
        )
    return located


def _by_phase(work_s: Array) -> Array:
    parts = [work_s[..., INPUT].sum(axis=-1), *(work_s[..., phase] for phase in (FORWARD, BACKWARD, OPTIMIZER))]
    return np.stack(parts, axis=-1)


def is_another_fault(record: PhaseRecord, numbers: Array, counts: Array, pause_us: Array) -> Array:
    """For each of these rows, whether its pause is garbage collection or uneven work. Those have their own findings."""
    rows = record.rows
    # A collection in the optimizer makes the other ranks wait in the next step.
    collected_s = np.append(0, np.cumsum(rows.work_s[:, :, GC].max(axis=1), dtype=float))
    firsts, stops = np.searchsorted(rows.number, numbers - counts), np.searchsorted(rows.number, numbers, "right")
    is_collection: Array = 1e6 * (collected_s[stops] - collected_s[firsts]) >= pause_us / 2

    others = locate_pauses(record, numbers[(pause_us > 0) & ~is_collection])
    in_compute = [
        pause for pause in others if pause.phase in ("forward", "backward") and len(pause.ranks) < len(record.ranks)
    ]
    turns = np.bincount(np.array([pause.ranks[0] for pause in in_compute], int))
    if len(in_compute) < _FEWEST_TURNS or turns.max() > _ONE_RANKS_SHARE * len(in_compute) or record.has_sends:
        return is_collection
    return is_collection | np.isin(numbers, [pause.step for pause in in_compute])
