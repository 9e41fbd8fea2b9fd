"""Gives each step one number and one row, although ranks repeat it, and each epoch may count from 0 again."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from msgspec import Struct

from .rows import Array, Rows

_DAY_S = 86_400
# A counter starts again if it falls from this close to its highest value to this close to its lowest.
_EDGE_SHARE = 0.1
# Lines are missing where steps lie this many times as far apart as usual.
_GAP_FACTOR = 1.5


class Numbered(Struct, frozen=True):
    rows: Rows
    number: Array  # it only rises
    is_first: Array  # of the log, or of an epoch. The time before it holds other work than its steps
    is_cut_off: Array  # that, or lines are missing before it
    usual_gap: int  # between the steps of two lines


def number_steps(rows: Rows, is_bar: bool, offset: int = 0) -> Numbered:
    """The rows all have a step. `offset` counts the steps of earlier epochs, whose rows are gone."""
    passes = _passes(rows, is_bar)
    span = np.nanmax([*np.unique(rows.total), rows.step.max() + (rows.step.min() == 0 and not is_bar)])
    number = (rows.step + passes * span).astype(np.int64) + offset
    places = np.flatnonzero(np.diff(np.maximum.accumulate(number), prepend=number[0] - 1) > 0)
    rows, number = rows[places] if is_bar else _past_midnight(rows[places]), number[places]

    gaps = np.diff(number, prepend=number[0])
    usual_gap = int(np.quantile(gaps[1:], 0.5, method="lower")) if len(gaps) > 1 else 1
    is_first = np.diff(passes[places], prepend=-1) != 0
    is_cut_off = is_first | (np.diff(rows.piece, prepend=0) != 0)
    if not is_bar:
        repeats = np.diff(places, prepend=0)
        was_resumed = repeats > 2 * np.median(repeats) + 2  # from an earlier checkpoint
        is_cut_off |= was_resumed | (gaps > _GAP_FACTOR * usual_gap)
    return Numbered(rows, number, is_first, is_cut_off, usual_gap)


def _passes(rows: Rows, is_bar: bool) -> Array:
    """For each row, how often the counter has started again."""
    falls = np.diff(rows.step) < 0
    if np.isfinite(rows.epoch).all() and np.ptp(rows.epoch):
        starts_again = (np.diff(rows.step) <= 0)[np.diff(rows.epoch) > 0]
        if starts_again.size and starts_again.mean() > 1 / 2:
            since_the_first: Array = np.maximum(rows.epoch - rows.epoch[0], 0)
            return since_the_first
        return np.zeros(len(rows))
    low, high = rows.step.min(), rows.step.max()
    margin = _EDGE_SHARE * (high - low)
    is_other_rank = (np.diff(_past_midnight(rows).clock) < -rows.resolution[1:]) & (not is_bar)
    restarts = falls & (rows.step[:-1] >= high - margin) & (rows.step[1:] <= low + margin) & ~is_other_rank
    return np.append(0, np.cumsum(restarts))


def _past_midnight(rows: Rows) -> Rows:
    is_new_day = (np.diff(rows.clock) < -_DAY_S / 2) & (rows.clock[:-1] < _DAY_S)
    return replace(rows, clock=rows.clock + _DAY_S * np.append(0, np.cumsum(is_new_day)))
