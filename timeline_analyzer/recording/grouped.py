"""Statistics of many groups at once, without a loop over the groups."""

from __future__ import annotations

import numpy as np

from .columns import Array, changes

# A quantile is taken from a sample of this size at most. That is exact enough, and bounds the time for sorting.
_LARGEST_SAMPLE = 50_000


def group_max(groups: Array, values: Array, count: int, empty: float = 0) -> Array:
    """The largest value of each of `count` groups, and at least `empty`."""
    result = np.full(count, empty, values.dtype)
    np.maximum.at(result, groups, values)
    return result


def group_quantile(groups: Array, values: Array, share: float) -> Array:
    """For each value, the quantile of its group. Groups are numbered from 0.

    With groups [0, 1, 0, 0] and values [5, 9, 1, 2], the medians are [2, 9, 2, 2].
    """
    if not values.any():  # as most lateness is; it spares the sort
        return np.zeros(len(values))
    sample = np.arange(len(groups))
    if len(groups) > _LARGEST_SAMPLE:
        sample = np.random.default_rng(0).integers(len(groups), size=_LARGEST_SAMPLE)
    ordered = values[sample[np.lexsort((values[sample], groups[sample]))]].astype(np.float64)
    counts = np.bincount(groups[sample], minlength=int(groups.max()) + 1)
    position = np.clip(np.cumsum(counts) - counts + share * (counts - 1), 0, len(ordered) - 1)
    quantiles = np.interp(position, np.arange(len(ordered)), ordered)
    # A group that the sample missed is a rare one, and each of its values stands for itself.
    return np.where((counts > 0)[groups], quantiles[groups], values)


def group_deviation(groups: Array, values: Array) -> Array:
    """For each value, how far the values of its group usually lie from their median."""
    return group_quantile(groups, np.abs(values - group_quantile(groups, values, 0.5)), 0.5)


def group_count(groups: Array, chosen: Array | None = None) -> Array:
    """For each member, how many members of its group there are, or how many of them are chosen."""
    counts: Array = np.bincount(groups, chosen)[groups]
    return counts


def running_max(groups: Array, values: Array) -> Array:
    """The largest value so far, starting anew in each group. The groups must be in rising order."""
    if not len(values):
        return values
    lift = groups * (float(values.max()) - float(values.min()) + 1)
    lifted: Array = np.maximum.accumulate(values + lift) - lift
    return lifted


def running_sum(groups: Array, values: Array) -> Array:
    """The sum so far, starting anew in each group. The groups must be in rising order, and no value below zero."""
    total = np.cumsum(values, dtype=np.float64 if values.dtype.kind == "f" else np.int64)
    starts_group = np.diff(groups, prepend=-1) > 0
    before_group = np.maximum.accumulate(np.where(starts_group, total - values, 0))
    so_far: Array = total - before_group
    return so_far


def number_rows(*columns: Array) -> Array:
    """Rows that are equal in all columns get one number. The numbers count from 0, in the rows' sorted order."""
    order = np.lexsort(columns[::-1])
    is_new = np.logical_or.reduce([changes(column[order]) for column in columns])
    number = np.zeros(len(order), np.int64)
    number[order] = np.cumsum(is_new) - 1
    return number


def members_of_each(groups: Array) -> list[Array]:
    """The rows of each group that has any. Groups [2, 0, 2] give [1] and [0, 2]."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1) if len(order) else []


def places_within(groups: Array, keys: Array) -> Array:
    """Each member's place in its group, by rising keys. Groups [0, 1, 0] with keys [9, 5, 2] give [1, 0, 0]."""
    order, index = np.lexsort((keys, groups)), np.arange(len(groups))
    place = np.zeros(len(groups), np.int64)
    place[order] = index - np.maximum.accumulate(index * changes(groups[order]))
    return place


def deviation(values: Array) -> float:
    """The median distance from the median."""
    return float(np.median(np.abs(values - np.median(values))))
