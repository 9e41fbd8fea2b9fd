"""How one rank's gradients were sent: whether a later pass sent them again, and how their buckets filled."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ....recording.columns import Array, Columns, changes
from .collectives import Collectives
from .device import Device
from .phases import backward_passes
from .spans import Spans, as_columns, as_intervals

# Without shapes, every second tensor of a bucket is taken for a bias, and the others for weights of one size.
_TENSORS_OF_A_LAYER = 2


@dataclass
class Gradients(Columns):
    """A row for each of the rank's collectives."""

    is_repeated: Array  # a later pass reduces as much again, before any update
    first_ready_us: Array  # a bucket's first gradient was there; for any other collective, it was ready
    largest_share: Array  # of a bucket's bytes, those of its largest gradient


def follow_gradients(collectives: Collectives, step: Array, spans: Spans, device: Device) -> Gradients:
    passes_us = backward_passes(spans)
    first_ready_us, largest_share = collectives.ready_us.copy(), np.ones(len(collectives), np.float32)
    nodes_us = np.sort(as_columns(spans.gradient)[0])
    sized_us, elements = np.asarray(spans.gradient_sizes).reshape(-1, 2).T
    order = np.argsort(sized_us)
    sized_us, elements = sized_us[order], elements[order]

    buckets = np.flatnonzero(collectives.is_bucket)
    until_us = collectives.called_us[buckets]
    pass_begin_us = np.append(0, passes_us)[np.searchsorted(passes_us, until_us, "right")]
    from_us = np.maximum(np.append(0, until_us[:-1] + 1), pass_begin_us)
    limits_us = np.stack([from_us, until_us + 1])
    firsts, stops = np.searchsorted(nodes_us, limits_us)
    filled = firsts < stops
    rows, counts = buckets[filled], (stops - firsts)[filled]
    first_ready_us[rows] = np.minimum(device.reaches(nodes_us[firsts[filled]]), first_ready_us[rows])
    largest_share[rows] = _TENSORS_OF_A_LAYER / counts
    for row, first, stop in zip(rows, *np.searchsorted(sized_us, limits_us[:, filled]).tolist(), strict=True):
        if first < stop and (total := elements[first:stop].sum()):
            largest_share[row] = elements[first:stop].max() / total
    return Gradients(_are_repeated(collectives, step, spans, passes_us), first_ready_us, np.minimum(largest_share, 1))


def _are_repeated(collectives: Collectives, step: Array, spans: Spans, passes_us: Array) -> Array:
    """Passes that reduce 5, 5 and 5 MB before one update repeat the first two. A closure needs each of its passes."""
    is_repeated, updates = np.zeros(len(collectives), bool), as_intervals(spans.named["optimizer"])
    rows = np.flatnonzero(collectives.is_gradient & ~updates.holds(collectives.called_us))
    if not len(rows) or not len(updates):
        return is_repeated
    rows = rows[np.argsort(collectives.called_us[rows], kind="stable")]
    called_us = collectives.called_us[rows]
    begins_update = changes(np.searchsorted(updates.begin_us, called_us)) | changes(step[rows])
    begins_pass = begins_update | changes(np.searchsorted(passes_us, called_us, "right"))
    of_row, update = np.cumsum(begins_pass) - 1, (np.cumsum(begins_update) - 1)[begins_pass]
    counts, sizes = np.bincount(of_row), np.bincount(of_row, collectives.bytes[rows])
    last = np.searchsorted(update, update, "right") - 1
    is_repeated[rows] = ((np.arange(len(update)) < last) & (counts == counts[last]) & (sizes == sizes[last]))[of_row]
    return is_repeated
