"""When each collective was ready, began and ended, by all its ranks' traces together."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ....recording.collectives import SMALL_BYTES
from ....recording.columns import Array, Columns, changes
from ....recording.grouped import group_max, group_quantile, number_rows
from .matching import Matching

# Waits that end this close together are one wait for several transfers.
_TOGETHER_US = 500
# A wait of this length, and of this share of a transfer, is no mere check of one that had ended.
_TRUE_WAIT_US, _TRUE_WAIT_SHARE = 500, 0.1
# This much work may hide a transfer's end.
_LONG_WORK_US = 1_000


@dataclass
class Times(Columns):
    """A row for each collective, on the reference's clock. All but the first are the latest of its ranks' times."""

    first_ready_us: Array
    ready_us: Array
    start_us: Array
    end_us: Array
    seen: Array  # in how many traces


def find_times(matching: Matching) -> Times:
    calls, collective = matching.calls, matching.collective
    shift_us, seen = matching.offset_us[calls.owner], np.bincount(collective)

    def latest_us(times_us: Array) -> Array:
        return group_max(collective, times_us, len(seen), np.iinfo(np.int64).min)

    ready_us = latest_us(calls.ready_us + shift_us)
    start_us, end_us = latest_us(calls.start_us + shift_us), latest_us(calls.end_us + shift_us)
    receives = np.flatnonzero(calls.is_transfer & ~calls.is_send & (seen[collective] == 2))
    if len(receives):
        large = collective[~calls.is_transfer & (calls.bytes > SMALL_BYTES) & (seen[collective] == calls.ranks)]
        us_per_byte = (end_us - ready_us)[large].sum() / max(latest_us(calls.bytes)[large].sum(), 1)
        end_us[collective[receives]] = _ends_of_transfers_us(matching, receives, ready_us, us_per_byte)
    return Times(-latest_us(-calls.ready_us - shift_us), ready_us, start_us, np.maximum(end_us, ready_us), seen)


def _ends_of_transfers_us(matching: Matching, receives: Array, ready_us: Array, us_per_byte: float) -> Array:
    """A transfer ends with its receive. But that can end later: with another transfer, or when the program asks.

    Such a transfer is taken to last as long as the others between those ranks do.
    If none of those was seen to end, it runs at the rate of the job's large collectives. Else only its wait counts.
    """
    calls, collective = matching.calls, matching.collective
    last_ready_us = ready_us[collective] - matching.offset_us[calls.owner]  # on each rank's own clock
    waited_us = np.zeros(len(calls), np.int64)
    for trace, rows in zip(matching.traces, calls.of_each(len(matching.traces)), strict=True):
        waited_us[rows] = trace.rank.clocks.waiting.within(last_ready_us[rows], calls.end_us[rows])
    length_us = np.maximum(calls.end_us - last_ready_us, 0)
    was_asked_in_time = (
        calls.is_kernel
        | (waited_us > np.maximum(_TRUE_WAIT_US, _TRUE_WAIT_SHARE * length_us))
        | (length_us - waited_us < _LONG_WORK_US)
    )
    is_seen = (was_asked_in_time & ~_ends_with_a_later_one(matching, last_ready_us))[receives]

    length_us, link = length_us[receives], number_rows(calls.owner[receives], calls.peer[receives])
    usual_us = np.full(link.max() + 1, np.inf)
    usual_us[link[is_seen]] = group_quantile(link[is_seen], length_us[is_seen], 0.5)
    begin_us = ready_us[collective[receives]]
    by_size_us = np.maximum(calls.bytes[receives] * us_per_byte, waited_us[receives])
    unseen_us = np.where(np.isfinite(usual_us[link]), usual_us[link], by_size_us)
    end_us: Array = begin_us + np.where(is_seen, length_us, np.minimum(length_us, unseen_us)).astype(np.int64)
    return end_us


def _ends_with_a_later_one(matching: Matching, last_ready_us: Array) -> Array:
    calls = matching.calls
    rows = np.flatnonzero(calls.is_transfer)
    rows = rows[np.lexsort((calls.end_us[rows], calls.owner[rows]))]
    begins = changes(calls.owner[rows]) | (np.diff(calls.end_us[rows], prepend=0) > _TOGETHER_US)
    latest_us = np.maximum.reduceat(last_ready_us[rows], np.flatnonzero(begins))[np.cumsum(begins) - 1]
    is_hidden = np.zeros(len(calls), bool)
    is_hidden[rows] = (latest_us > last_ready_us[rows] + _TOGETHER_US) & (latest_us <= calls.end_us[rows])
    return is_hidden
